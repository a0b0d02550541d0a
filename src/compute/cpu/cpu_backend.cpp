#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "compute/backend.hpp"
#include "compute/cpu/apply.hpp"
#include "core/clock.hpp"
#include "core/task_queue.hpp"
#include "core/thread_pool.hpp"
#include "memory/buffer.hpp"

namespace headrace {
namespace {

constexpr std::size_t kCpuDepth = 3;
// Waking another thread takes longer than placing a little data, so the caller places up to this
// much in each period itself. That is about a tenth of its time.
constexpr std::size_t kLightBytes = 512 * kKiB;
constexpr Duration kLightPeriod = 500us;
// Threads share a large frame in pieces of this size.
constexpr std::size_t kFinishPieceBytes = 128 * kKiB;
static_assert(Fragment::kMaxCoalescedBytes <= kFinishPieceBytes, "joined frames are one piece");

/// One thread carries out the submissions in order, and divides each among the processor's threads.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const BackendSpec& spec, const CpuOptions& options)
      : spec_(spec),
        element_bytes_(size_of(spec.transform.dtype)),
        frames_(MemoryKind::host, spec.slots * spec.slot_bytes()),
        routes_(spec.slots),
        flights_(options.threads > 0 ? kCpuDepth : 1),
        processor_(make_cpu_processor(options)),
        threads_(*processor_->threads()),
        queue_(options.threads > 0 ? TaskQueue("hr-place", options.on_progress) : TaskQueue()) {}
  CpuBackend(CpuBackend&&) = delete;
  // The processor's tasks use `queue_`, whose tasks use the processor's threads.
  ~CpuBackend() override { CpuBackend::wait(); }

  void submit(const Work& work) override {
    if (processor_->synchronous() || is_light(work)) {
      carry_out(work);
      ++done_by_caller_;
      return;
    }
    Work& flight = flights_[queue_.posted() % flights_.size()];
    flight = work;
    for (Work::PayloadCopy& payload : flight.payloads) {
      if (payload.span == Work::kCopied)
        payload.from = flight.copies.data() + (payload.from - work.copies.data());
    }
    queue_.post([this, &flight] { carry_out(flight); });
  }

  std::uint64_t completed() override { return done_by_caller_ + queue_.completed(); }
  Processor& processor() override { return *processor_; }

  void hand_over() override {
    processor_->enqueue([this, tasks = queue_.posted()] { queue_.wait_for(tasks); });
  }

  void wait() noexcept override {
    queue_.wait();
    processor_->wait();
  }

  [[nodiscard]] std::uint64_t depth() const override { return flights_.size(); }
  [[nodiscard]] std::size_t work_bytes() const override {
    return threads_.size() > 1 ? 8 * kMiB : 2 * kMiB;
  }

 private:
  /// Where a frame that is being finished goes, and how many of its bytes cannot go there directly.
  struct Route {
    std::byte* to = nullptr;
    std::uint32_t bytes_in_slot = 0;

    [[nodiscard]] bool is_direct() const { return to != nullptr && bytes_in_slot == 0; }
  };

  [[nodiscard]] std::byte* slot(std::uint32_t index) const {
    return frames_.data() + index * spec_.slot_bytes();
  }

  bool is_light(const Work& work) {
    if (light_period_.due()) light_bytes_ = 0;
    light_bytes_ += std::max(work.placed_bytes, work.finishes.size() * spec_.frame_bytes);
    return light_bytes_ <= kLightBytes && queue_.completed() == queue_.posted();
  }

  /// A frame that arrives whole within one Work skips its slot, and goes from the packets to the
  /// batch in one pass.
  void carry_out(const Work& work) {
    for (const Work::Finish& finish : work.finishes)
      routes_[finish.slot] = {finish.to, finish.frames * spec_.frame_bytes};
    for (const Work::PayloadCopy& payload : work.payloads) {
      const bool whole_elements = ((payload.position | payload.size) & (element_bytes_ - 1)) == 0;
      Route& route = routes_[payload.slot];
      if (route.to != nullptr && whole_elements)
        route.bytes_in_slot -= payload.size * payload.count;
    }
    threads_.parallel_ranges(work.payloads.size(), work.placed_bytes,
                             [&](std::size_t first, std::size_t end) {
                               for (; first < end; ++first) place(work.payloads[first]);
                             });
    in_slots_.clear();
    for (const Work::Finish& finish : work.finishes) {
      if (!routes_[finish.slot].is_direct()) in_slots_.push_back(finish);
      routes_[finish.slot] = {};
    }
    finish_from_slots();
    for (const Work::Hole& hole : work.holes) std::memset(hole.at, 0, hole.size);
    for (const Work::FrameCopy& copy : work.frame_copies) {
      threads_.parallel_ranges(copy.size, copy.size, [&](std::size_t first, std::size_t end) {
        std::memcpy(copy.to + first, copy.from + first, end - first);
      });
    }
  }

  void place(const Work::PayloadCopy& payload) const {
    const Route& route = routes_[payload.slot];
    for (std::size_t i = 0; i < payload.count; ++i) {
      const std::byte* const from = payload.from + i * payload.stride;
      const std::size_t position = payload.position + i * payload.size;
      if (route.is_direct()) {
        apply(spec_.transform, from, route.to + position, payload.size);
      } else {
        std::memcpy(slot(payload.slot) + position, from, payload.size);
      }
    }
  }

  void finish_from_slots() {
    const std::size_t bytes = spec_.frame_bytes;
    const std::size_t pieces = divide_up(bytes, kFinishPieceBytes);
    threads_.parallel_ranges(in_slots_.size() * pieces, in_slots_.size() * bytes,
                             [&](std::size_t piece, std::size_t end) {
                               for (; piece < end; ++piece) {
                                 const Work::Finish& frame = in_slots_[piece / pieces];
                                 const std::size_t at = piece % pieces * kFinishPieceBytes;
                                 apply(spec_.transform, slot(frame.slot) + at, frame.to + at,
                                       std::min(kFinishPieceBytes, frame.frames * bytes - at));
                               }
                             });
  }

  BackendSpec spec_;
  std::size_t element_bytes_;
  Buffer frames_;
  // Only the thread that is carrying out a Work changes these two.
  std::vector<Route> routes_;
  std::vector<Work::Finish> in_slots_;

  std::vector<Work> flights_;
  std::uint64_t done_by_caller_ = 0;
  Ticker light_period_{kLightPeriod};
  std::size_t light_bytes_ = 0;
  std::unique_ptr<Processor> processor_;
  ThreadPool& threads_;
  TaskQueue queue_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const BackendSpec& spec, const CpuOptions& options) {
  return std::make_unique<CpuBackend>(spec, options);
}

}  // namespace headrace
