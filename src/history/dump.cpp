#include "history/dump.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/frame_span.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {

void Dump::offer(const SharedEntry& entry) {
  // An event before the span still decides the values and the acquisition that its frames have.
  if (entry->first > options_.until || (entry->last < options_.from && !entry->event)) return;
  queue_.with([&](Queue& queue) {
    if (!queue.closed) queue.entries.push_back(entry);
  });
  doorbell_.notify();
}

void Dump::close() {
  queue_.with([](Queue& queue) { queue.closed = true; });
  doorbell_.notify();
}

void Dump::start(std::unique_ptr<Recording> file, Progress progress,
                 std::function<void()> on_over) {
  file_ = std::move(file);
  progress.state = Progress::State::running;
  progress_.set(progress);
  thread_ = std::make_unique<NamedThread>("hr-dump", [this, on_over = std::move(on_over)] {
    run();
    on_over();
  });
}

void Dump::run() {
  std::string error;
  try {
    write_all();
  } catch (const std::exception& failure) {
    error = message_of(failure);
    queue_.set({.entries = {}, .closed = true});
    options_.on_release();
  }
  file_.reset();
  Progress last = progress_.get();
  if (error.empty() && last.dropped > 0 && now() >= options_.deadline.load())
    error = "the relay stopped before all its frames were written; raise output.close_timeout";
  last.error = error;
  last.state = error.empty() ? Progress::State::done : Progress::State::failed;
  if (error.empty()) {
    log::info("dump {} wrote {} frames to {}; {} missing, {} dropped", last.info.id,
              format_count(last.written), last.info.file, format_count(last.frames.missing),
              format_count(last.dropped));
  } else {
    log::warn("dump {} failed: {}", last.info.id, error);
  }
  progress_.set(last);
}

void Dump::write_all() {
  for (bool ended = false; !ended;) {
    SharedEntry entry = queue_.with([&](Queue& queue) -> SharedEntry {
      ended = queue.entries.empty() && queue.closed;
      if (queue.entries.empty()) return nullptr;
      SharedEntry front = std::move(queue.entries.front());
      queue.entries.pop_front();
      return front;
    });
    if (entry) {
      write(*entry);
      entry.reset();
      options_.on_release();
    } else if (!ended) {
      doorbell_.wait(1s);
    }
  }
  file_->end(std::array{gap_});
}

/// A lost frame has no time. It counts only if what came before it and what came after it both lie
/// within the span.
bool Dump::counts_loss_after(std::optional<Time> previous) const {
  return has_seen_event_ || previous.value_or(options_.from) >= options_.from;
}

void Dump::add_gap(std::uint64_t missing, std::uint64_t dropped) {
  lost_ += missing + dropped;
  gap_ += missing + dropped;
  progress_.with([&](Progress& progress) {
    progress.frames.missing += missing;
    progress.dropped += dropped;
  });
}

void Dump::write(const HistoryEntry& entry) {
  if (entry.memory) return write_frames(entry, entry.memory->data());
  const bool within = entry.last >= options_.from;
  if (within) note_earlier_start();
  if (within) add_gap(counts_loss_after(entry.previous) ? entry.lost : 0, entry.dropped);
  if (!entry.event) return;
  has_seen_event_ |= within;
  if (within || entry.event->kind == StreamEvent::Kind::change) {
    note(*entry.event);
  } else {
    earlier_start_ = entry.event->kind == StreamEvent::Kind::start ? entry.event : nullptr;
  }
}

void Dump::note(const StreamEvent& event) {
  StreamEvent placed = event;
  placed.lost_before = lost_;
  file_->note(placed, 0);
}

void Dump::note_earlier_start() {
  if (const SharedEvent start = std::exchange(earlier_start_, nullptr)) note(*start);
}

void Dump::write_frames(const HistoryEntry& entry, const std::byte* data) {
  KeptFrames kept = KeptFrames::unpack(data + entry.frame_bytes, entry.frames);
  const auto begin = std::ranges::lower_bound(kept.times, options_.from);
  const auto first = static_cast<std::size_t>(begin - kept.times.begin());
  const auto count =
      static_cast<std::size_t>(std::ranges::upper_bound(kept.times, options_.until) - begin);
  if (count == 0) return;
  note_earlier_start();
  const auto frames = std::span(kept.frames).subspan(first, count);
  const auto gaps = std::span(kept.gaps).subspan(first, count);
  if (first > 0 || !counts_loss_after(entry.previous)) gaps.front() = 0;
  std::uint64_t missing = 0;
  for (const std::uint64_t gap : gaps) missing += gap;
  if (now() >= options_.deadline.load()) return add_gap(missing, count);

  gaps.front() += std::exchange(gap_, 0);
  lost_ += missing;
  file_->append(data + FrameSpan(kept.frames).first(first).bytes(),
                {file_->described().info, frames, gaps, meta_of_frames(kept.meta, first, count)},
                MemoryKind::host);
  const auto complete =
      static_cast<std::uint64_t>(std::ranges::count_if(frames, &FrameInfo::complete));
  progress_.with([&](Progress& progress) {
    progress.written += count;
    progress.frames.published += count;
    progress.frames.complete += complete;
    progress.frames.incomplete += count - complete;
    progress.frames.missing += missing;
  });
}

}  // namespace headrace
