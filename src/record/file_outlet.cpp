#include "record/file_outlet.hpp"

#include <array>
#include <utility>

#include "memory/gpu.hpp"

namespace headrace {

FileOutlet::FileOutlet(std::unique_ptr<Recording> file, const FramePool& pool, WhenFull when_full,
                       std::optional<int> gpu, std::uint64_t lost_before,
                       std::function<void(std::exception_ptr)> on_closed)
    : file_(std::move(file)),
      pool_(pool),
      when_full_(when_full),
      gpu_(gpu),
      lost_in_file_(lost_before),
      thread_("hr-save", [this, on_closed = std::move(on_closed)] {
        std::exception_ptr error;
        try {
          write_all();
        } catch (const std::exception&) {
          error = std::current_exception();
        }
        file_.reset();
        if (on_closed) on_closed(error);
        if (error) std::rethrow_exception(error);
      }) {}

FileOutlet::~FileOutlet() { FileOutlet::end(0); }

void FileOutlet::count(std::uint64_t GroupCounts::* counter, const FrameBatch& batch) {
  counts_.with([&](GroupCounts& counts) { counts.*counter += batch.frames.size(); });
}

void FileOutlet::publish(SharedBatch batch) {
  backlog_.with([&](Backlog& backlog) {
    if (backlog.broken) {
      count(&GroupCounts::no_consumer, *batch);
    } else if (when_full_ == WhenFull::drop && backlog.bytes >= pool_.backlog_limit()) {
      count(&GroupCounts::no_credit, *batch);
      backlog.dropped += batch->frames.size();
    } else {
      backlog.bytes += batch->memory.range().size;
      backlog.batches.push_back({std::move(batch), backlog.dropped});
    }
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

void FileOutlet::write(const FrameBatch& batch, std::uint64_t dropped_before) {
  if (now() >= deadline_.load()) return count(&GroupCounts::no_credit, batch);
  gaps_.clear();
  for (const std::uint64_t lost : batch.lost_before)
    gaps_.push_back(gap_up_to(lost + dropped_before));
  try {
    file_->append(batch.memory.data(), {file_->described().info, batch.frames, gaps_, batch.meta},
                  pool_.buffer().kind());
  } catch (const std::exception&) {
    count(&GroupCounts::unconfirmed, batch);
    backlog_.with([&](Backlog& backlog) {
      backlog.broken = true;
      for (const Queued& left : std::exchange(backlog.batches, {})) {
        count(&GroupCounts::no_consumer, *left.batch);
      }
    });
    throw;
  }
  count(&GroupCounts::delivered, batch);
}

void FileOutlet::write_all() {
  if (gpu_) gpu::use(*gpu_);
  for (;;) {
    Queued next;
    const auto lost = backlog_.with([&](Backlog& backlog) -> std::optional<std::uint64_t> {
      if (backlog.batches.empty()) return backlog.lost_upstream;
      next = std::move(backlog.batches.front());
      backlog.batches.pop_front();
      backlog.bytes -= next.batch->memory.range().size;
      return std::nullopt;
    });
    if (lost) return file_->end(std::array{gap_up_to(*lost + counts_.get().no_credit)});
    if (next.batch) {
      write(*next.batch, next.dropped_before);
    } else {
      doorbell_.wait(1s);
    }
  }
}

}  // namespace headrace
