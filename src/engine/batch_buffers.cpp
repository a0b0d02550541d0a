#include "engine/batch_buffers.hpp"

#include <algorithm>

#include "core/polling.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

// This many let the engine go on while another process has the GPU's time slice.
constexpr std::size_t kMaxGpuBuffers = 64;
constexpr std::size_t kMaxCpuBuffers = 4;

std::size_t buffer_count(const Processor& processor, std::size_t affordable) {
  if (processor.synchronous()) return 1;
  return std::clamp<std::size_t>(affordable, 2,
                                 processor.stream() != nullptr ? kMaxGpuBuffers : kMaxCpuBuffers);
}

}  // namespace

BatchBuffers::BatchBuffers(Processor& processor, std::size_t batch_bytes, std::size_t budget)
    : processor_(processor), count_(buffer_count(processor, budget / batch_bytes)) {
  const std::size_t stride = round_up<std::size_t>(batch_bytes, 256);
  memory_ = Buffer(processor.memory(), count_ * stride);
  for (std::size_t index = 0; index < count_; ++index)
    free_.push_back(memory_.data() + index * stride);
}

std::byte* BatchBuffers::take(Duration timeout) {
  const std::uint64_t completed = processor_.completed_fence();
  for (; !in_use_.empty() && in_use_.front().fence <= completed; in_use_.pop_front())
    free_.push_back(in_use_.front().buffer);
  if (free_.empty()) {
    pause_for(std::min<Duration>(timeout, 50us));
    return nullptr;
  }
  std::byte* const buffer = free_.back();
  free_.pop_back();
  return buffer;
}

}  // namespace headrace
