#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "compute/cuda/kernels.hpp"
#include "compute/processor.hpp"
#include "compute/stopwatch.hpp"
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

/// Puts a pair of events around each piece of work, and adds up the pairs that have completed.
class StreamStopwatch final : public Stopwatch {
 public:
  explicit StreamStopwatch(std::shared_ptr<CUstream_st> stream) : stream_(std::move(stream)) {}

  void start() override {
    Stopwatch::start();
    started_ = record();
  }

  void stop() override {
    Lap lap{std::move(started_), record()};
    Stopwatch::stop();
    const std::scoped_lock lock(mutex_);
    laps_.push_back(std::move(lap));
  }

  Duration total() override {
    const std::scoped_lock lock(mutex_);
    for (; !laps_.empty() && reached(laps_.front().end); laps_.pop_front()) {
      Lap& lap = laps_.front();
      float milliseconds = 0;
      gpu::check(cudaEventElapsedTime(&milliseconds, lap.begin.get(), lap.end.get()),
                 "timing a stage");
      ended_ += Duration(static_cast<Duration::rep>(1e6 * milliseconds));
      spare_.push_back(std::move(lap.begin));
      spare_.push_back(std::move(lap.end));
      seen_running_.reset();
    }
    if (!seen_running_ && !laps_.empty() && reached(laps_.front().begin)) seen_running_ = now();
    const Duration running = seen_running_ ? now() - *seen_running_ : Duration::zero();
    total_ = std::max({total_, ended_ + running, Stopwatch::total()});
    return total_;
  }

 private:
  // gpu::Event has no time.
  using TimedEvent = std::shared_ptr<CUevent_st>;
  struct Lap {
    TimedEvent begin;
    TimedEvent end;
  };

  static bool reached(const TimedEvent& event) {
    const cudaError_t status = cudaEventQuery(event.get());
    if (status != cudaErrorNotReady) gpu::check(status, "running a kernel");
    return status == cudaSuccess;
  }

  TimedEvent record() {
    TimedEvent event;
    if (const std::scoped_lock lock(mutex_); !spare_.empty()) {
      event = std::move(spare_.back());
      spare_.pop_back();
    }
    if (!event) {
      cudaEvent_t made = nullptr;
      gpu::check(cudaEventCreate(&made), "creating an event");
      event.reset(made, cudaEventDestroy);
    }
    gpu::check(cudaEventRecord(event.get(), stream_.get()), "timing a stage");
    return event;
  }

  std::shared_ptr<CUstream_st> stream_;
  TimedEvent started_;
  std::mutex mutex_;
  std::deque<Lap> laps_;
  std::vector<TimedEvent> spare_;
  std::optional<Time> seen_running_;
  Duration ended_{};
  Duration total_{};
};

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

  std::unique_ptr<Stopwatch> make_stopwatch() override {
    return std::make_unique<StreamStopwatch>(stream_);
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
