#include "record/file_outlet.hpp"

#include <utility>

#include "memory/gpu.hpp"

namespace headrace {

FileOutlet::FileOutlet(std::unique_ptr<Recording> file, const FramePool& pool, WhenFull when_full,
                       std::optional<int> gpu)
    : file_(std::move(file)),
      pool_(pool),
      when_full_(when_full),
      gpu_(gpu),
      thread_("hr-save", [this] { write_all(); }) {}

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
    } else {
      backlog.bytes += batch->memory.range().size;
      backlog.batches.push_back(std::move(batch));
    }
  });
  doorbell_.notify();
}

void FileOutlet::end(std::uint64_t /*lost*/) {
  backlog_.with([](Backlog& backlog) { backlog.ended = true; });
  doorbell_.notify();
}

void FileOutlet::write(const FrameBatch& batch) {
  if (now() >= deadline_.load()) return count(&GroupCounts::no_credit, batch);
  try {
    file_->append(batch.memory.data(), batch.frames, pool_.buffer().kind());
  } catch (const std::exception&) {
    count(&GroupCounts::unconfirmed, batch);
    backlog_.with([&](Backlog& backlog) {
      backlog.broken = true;
      for (const SharedBatch& left : std::exchange(backlog.batches, {})) {
        count(&GroupCounts::no_consumer, *left);
      }
    });
    throw;
  }
  count(&GroupCounts::delivered, batch);
}

void FileOutlet::write_all() {
  if (gpu_) gpu::use(*gpu_);
  for (;;) {
    SharedBatch batch;
    const bool ended = backlog_.with([&](Backlog& backlog) {
      if (backlog.batches.empty()) return backlog.ended;
      batch = std::move(backlog.batches.front());
      backlog.batches.pop_front();
      backlog.bytes -= batch->memory.range().size;
      return false;
    });
    if (ended) return;
    if (batch) {
      write(*batch);
    } else {
      doorbell_.wait(1s);
    }
  }
}

}  // namespace headrace
