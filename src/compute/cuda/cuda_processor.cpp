#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "compute/cuda/kernels.hpp"
#include "compute/processor.hpp"
#include "memory/cuda_check.hpp"
#include "memory/gpu.hpp"

namespace headrace {
namespace {

template <typename T, typename Launch>
void in_lists(std::span<const T> entries, Launch launch) {
  for (std::size_t first = 0; first < entries.size(); first += cuda::kMaxListEntries) {
    gpu::check(
        launch(entries.subspan(first, std::min(cuda::kMaxListEntries, entries.size() - first))),
        "moving frames");
  }
}

class CudaProcessor final : public Processor {
 public:
  explicit CudaProcessor(std::shared_ptr<CUstream_st> stream) : stream_(std::move(stream)) {}

  [[nodiscard]] MemoryKind memory() const override { return MemoryKind::device; }
  [[nodiscard]] CUstream_st* stream() const override { return stream_.get(); }
  [[nodiscard]] ThreadPool* threads() override { return nullptr; }
  [[nodiscard]] bool synchronous() const override { return false; }

  Buffer load(Bytes bytes) override {
    Buffer buffer(MemoryKind::device, bytes.size());
    gpu::copy(buffer.data(), bytes.data(), bytes.size());
    return buffer;
  }

  void enqueue(std::function<void()> work) override { work(); }

  std::uint64_t record_fence() override {
    if (spare_.empty()) spare_.emplace_back();
    pending_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    pending_.back().record(stream());
    return completed_ + pending_.size();
  }

  std::uint64_t completed_fence() override {
    for (; !pending_.empty() && pending_.front().done(); pending_.pop_front(), ++completed_)
      spare_.push_back(std::move(pending_.front()));
    return completed_;
  }

  void wait() noexcept override { cudaStreamSynchronize(stream()); }

  void copy(std::span<const Copy> copies) override {
    in_lists(copies, [&](auto some) { return cuda::copy(some, stream()); });
  }
  void fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
            std::size_t width) override {
    in_lists(ranges, [&](auto some) { return cuda::fill(some, bits, width, stream()); });
  }

 private:
  std::shared_ptr<CUstream_st> stream_;
  std::deque<gpu::Event> pending_;
  std::vector<gpu::Event> spare_;
  std::uint64_t completed_ = 0;
};

}  // namespace

std::unique_ptr<Processor> make_cuda_processor(const std::shared_ptr<CUstream_st>& stream) {
  return std::make_unique<CudaProcessor>(stream);
}

}  // namespace headrace
