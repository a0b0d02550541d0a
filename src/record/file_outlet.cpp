#include "record/file_outlet.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/at_exit.hpp"
#include "core/units.hpp"
#include "memory/gpu.hpp"

namespace headrace {
namespace {

/// More would delay the frames' confirmation, and the end of a run that has to hurry.
constexpr std::size_t kMostBytesAtOnce = 256 * kMiB;

}  // namespace

FileOutlet::FileOutlet(std::unique_ptr<Recording> file, const FramePool& pool, WhenFull when_full,
                       std::optional<int> gpu, std::uint64_t lost_before,
                       std::function<void(std::exception_ptr)> on_closed)
    : file_(std::move(file)),
      pool_(pool),
      when_full_(when_full),
      gpu_(gpu),
      lost_before_file_(lost_before),
      lost_in_file_(lost_before),
      thread_("hr-save", [this, on_closed = std::move(on_closed)] {
        std::exception_ptr error;
        try {
          write_all();
        } catch (const std::exception&) {
          error = std::current_exception();
          give_up();
        }
        file_.reset();
        if (on_closed) on_closed(error);
        if (error) std::rethrow_exception(error);
      }) {}

FileOutlet::~FileOutlet() { FileOutlet::end(0); }

void FileOutlet::count(std::uint64_t GroupCounts::* counter, std::uint64_t frames) {
  counts_.with([&](GroupCounts& counts) { counts.*counter += frames; });
}

void FileOutlet::publish(SharedBatch batch) {
  backlog_.with([&](Backlog& backlog) {
    if (backlog.broken) {
      count(&GroupCounts::no_consumer, batch->frames.size());
    } else if (when_full_ == WhenFull::drop && backlog.bytes >= pool_.backlog_limit()) {
      count(&GroupCounts::no_credit, batch->frames.size());
      backlog.dropped += batch->frames.size();
    } else {
      backlog.bytes += batch->memory.range().size;
      backlog.queue.push_back({std::move(batch), nullptr, backlog.dropped});
    }
  });
  doorbell_.notify();
}

void FileOutlet::announce(const SharedEvent& event) {
  backlog_.with([&](Backlog& backlog) {
    if (!backlog.broken) backlog.queue.push_back({nullptr, event, backlog.dropped});
  });
  doorbell_.notify();
}

void FileOutlet::end(std::uint64_t lost) {
  backlog_.with([&](Backlog& backlog) {
    if (!backlog.lost_upstream) backlog.lost_upstream = lost;
  });
  doorbell_.notify();
}

std::uint64_t FileOutlet::gap_up_to(std::uint64_t lost) {
  const std::uint64_t gap = lost - std::min(lost, lost_in_file_);
  lost_in_file_ += gap;
  return gap;
}

void FileOutlet::write(std::span<const Queued> batches) {
  std::uint64_t frames = 0;
  for (const Queued& queued : batches) frames += queued.batch->frames.size();
  if (now() >= deadline_.load()) return count(&GroupCounts::no_credit, frames);
  std::vector<std::uint64_t> gaps;
  gaps.reserve(frames);
  std::vector<BatchToRecord> all;
  for (const Queued& queued : batches) {
    const FrameBatch& batch = *queued.batch;
    for (const std::uint64_t lost : batch.lost_before)
      gaps.push_back(gap_up_to(lost + queued.dropped_before));
    all.push_back({batch.memory.data(),
                   {file_->described().info, batch.frames,
                    std::span(gaps).last(batch.frames.size()), batch.meta}});
  }
  // Some of the frames may be in the file even if the call fails.
  const AtExit counting([&, before = file_->stored_frames()] {
    const std::uint64_t stored = file_->stored_frames() - before;
    count(&GroupCounts::delivered, stored);
    count(&GroupCounts::unconfirmed, frames - stored);
  });
  file_->append(all, pool_.buffer().kind());
}

void FileOutlet::note(const Queued& queued) {
  StreamEvent event = *queued.event;
  event.lost_before =
      std::max(event.lost_before + queued.dropped_before, lost_in_file_) - lost_before_file_;
  file_->note(event, 0);
}

void FileOutlet::give_up() {
  backlog_.with([&](Backlog& backlog) {
    backlog.broken = true;
    for (const Queued& left : std::exchange(backlog.queue, {})) {
      if (left.batch) count(&GroupCounts::no_consumer, left.batch->frames.size());
    }
  });
}

std::vector<FileOutlet::Queued> FileOutlet::take_from(Backlog& backlog) const {
  // A live stream can spare a twelfth of its pool beside the holders' limits. One that waits needs
  // only enough to fill the next batches meanwhile.
  const std::uint64_t most =
      std::min(pool_.buffer().size() / (when_full_ == WhenFull::drop ? 12 : 3), kMostBytesAtOnce);
  std::vector<Queued> taken;
  for (std::uint64_t bytes = 0; !backlog.queue.empty();) {
    const SharedBatch& next = backlog.queue.front().batch;
    const std::uint64_t size = next ? next->memory.range().size : 0;
    bytes += size;
    if (!taken.empty() && (!next || !taken.front().batch || bytes > most)) break;
    backlog.bytes -= size;
    taken.push_back(std::move(backlog.queue.front()));
    backlog.queue.pop_front();
  }
  return taken;
}

void FileOutlet::write_all() {
  if (gpu_) gpu::use(*gpu_);
  for (;;) {
    std::vector<Queued> next;
    const auto lost = backlog_.with([&](Backlog& backlog) {
      next = take_from(backlog);
      return next.empty() ? backlog.lost_upstream : std::nullopt;
    });
    if (lost) return file_->end(std::array{gap_up_to(*lost + counts_.get().no_credit)});
    if (next.empty()) {
      doorbell_.wait(1s);
    } else if (next.front().event) {
      note(next.front());
    } else {
      write(next);
    }
  }
}

}  // namespace headrace
