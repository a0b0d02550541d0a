#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "compute/processor.hpp"
#include "compute/stopwatch.hpp"
#include "core/task_queue.hpp"
#include "core/thread_pool.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

// Longer copies are cut into pieces, which threads can share.
constexpr std::uint32_t kCopyPieceBytes = 128 * kKiB;

class CpuProcessor final : public Processor {
 public:
  explicit CpuProcessor(const CpuOptions& options)
      : synchronous_(options.threads == 0),
        own_threads_(std::make_unique<ThreadPool>("hr-compute", options.threads)),
        threads_(*own_threads_),
        queue_(synchronous_ ? TaskQueue() : TaskQueue("hr-stages", options.on_progress)) {}
  explicit CpuProcessor(ThreadPool& threads) : synchronous_(true), threads_(threads) {}

  [[nodiscard]] MemoryKind memory() const override { return MemoryKind::host; }
  [[nodiscard]] CUstream_st* stream() const override { return nullptr; }
  [[nodiscard]] ThreadPool* threads() override { return &threads_; }
  [[nodiscard]] bool synchronous() const override { return synchronous_; }

  Buffer load(Bytes bytes) override {
    Buffer buffer(MemoryKind::host, bytes.size());
    std::ranges::copy(bytes, buffer.data());
    return buffer;
  }

  void enqueue(std::function<void()> work) override { queue_.post(std::move(work)); }
  std::uint64_t record_fence() override { return queue_.posted(); }
  std::uint64_t completed_fence() override { return queue_.completed(); }
  void wait() noexcept override { queue_.wait(); }

  void copy(std::span<const Copy> copies) override {
    std::vector<Copy> pieces;
    std::size_t bytes = 0;
    for (const Copy& one : copies) {
      bytes += one.size;
      for (std::uint32_t at = 0; at < one.size; at += kCopyPieceBytes)
        pieces.push_back({one.from + at, one.to + at, std::min(kCopyPieceBytes, one.size - at)});
    }
    queue_.post([this, bytes, pieces = std::move(pieces)] {
      threads_.parallel_ranges(pieces.size(), bytes, [&](std::size_t first, std::size_t end) {
        for (const Copy& piece : std::span(pieces).subspan(first, end - first))
          std::memcpy(piece.to, piece.from, piece.size);
      });
    });
  }

  void fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
            std::size_t width) override {
    // One thread is enough, because this fills only flags and lost ranges.
    queue_.post([bits, width, all = std::vector(ranges.begin(), ranges.end())] {
      for (const std::span<std::byte> range : all) {
        std::byte* const at = range.data();
        const std::size_t size = range.size();
        std::memcpy(at, &bits, std::min(size, width));
        for (std::size_t done = width; done < size; done *= 2)
          std::memcpy(at + done, at, std::min(done, size - done));
      }
    });
  }

  std::unique_ptr<Stopwatch> make_stopwatch() override { return std::make_unique<Stopwatch>(); }

 private:
  bool synchronous_;
  std::unique_ptr<ThreadPool> own_threads_;
  ThreadPool& threads_;
  TaskQueue queue_;
};

}  // namespace

std::unique_ptr<Processor> make_cpu_processor(const CpuOptions& options) {
  return std::make_unique<CpuProcessor>(options);
}

std::unique_ptr<Processor> make_cpu_processor(ThreadPool& threads) {
  return std::make_unique<CpuProcessor>(threads);
}

}  // namespace headrace
