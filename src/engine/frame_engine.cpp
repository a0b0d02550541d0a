#include "engine/frame_engine.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"

namespace headrace {

void FrameEngine::post(FrameBurst burst) {
  inbox_.with([&](Inbox& inbox) { inbox.bursts.push_back(std::move(burst)); });
  doorbell_.notify();
}

void FrameEngine::end(std::uint64_t lost) {
  inbox_.with([&](Inbox& inbox) { inbox.lost_at_end = lost; });
  doorbell_.notify();
}

void FrameEngine::count(const FrameBurst& burst) {
  if (!first_frame_) {
    first_frame_ = now();
    first_restarts_ = burst.frames.front().restarts;
  }
  const std::size_t largest = options_.chain.input_bytes();
  for (const FrameInfo& frame : burst.frames) {
    if (frame.size > largest) fail("frame {} has more values than its shape allows", frame.id);
    ++(frame.complete() ? counts_.frames.complete : counts_.frames.incomplete);
  }
  counts_.frames.missing = burst.lost_before.back();
  counts_.restarts = burst.frames.back().restarts - first_restarts_;
}

void FrameEngine::deliver_complete_frames(FrameBurst& burst) {
  const std::byte* at = burst.data.get();
  FrameBurst run;
  for (std::size_t i = 0; i < burst.frames.size(); at += burst.frames[i++].size) {
    if (!burst.frames[i].complete()) {
      ++counts_.frames.discarded;
      scheduler_.deliver_finished(std::exchange(run, {}));
      continue;
    }
    if (run.frames.empty()) run.data = {burst.data, at};
    run.frames.push_back(burst.frames[i]);
    run.lost_before.push_back(burst.lost_before[i] + counts_.frames.discarded);
    if (!burst.meta.empty()) run.meta.push_back(std::move(burst.meta[i]));
  }
  scheduler_.deliver_finished(std::move(run));
}

void FrameEngine::take(FrameBurst burst) {
  for (StreamEvent& event : burst.events) {
    event.lost_before += counts_.frames.discarded;
    scheduler_.announce(std::move(event));
  }
  if (burst.frames.empty()) return;
  if (options_.lists_high_gain && !options_.chain.stages.empty()) {
    // The ranges describe raw frames, so they do not go on with the stages' output.
    const std::vector<std::string> meta = std::exchange(burst.meta, {});
    const std::size_t read = options_.chain.flag_reader() != nullptr ? meta.size() : 0;
    for (std::size_t i = 0; i < read; ++i) high_gain_.restore(meta[i], burst.frames[i]);
  }
  count(burst);
  if (options_.incomplete == Incomplete::discard) return deliver_complete_frames(burst);
  scheduler_.deliver_finished(std::move(burst));
}

void FrameEngine::run() {
  const AtExit last_counts([this] { share_counters(); });
  Ticker sharing(20ms);
  for (;;) {
    scheduler_.run_posted();
    std::optional<FrameBurst> burst;
    const std::optional<std::uint64_t> lost_at_end = inbox_.with([&](Inbox& inbox) {
      if (inbox.bursts.empty()) return inbox.lost_at_end;
      burst = std::move(inbox.bursts.front());
      inbox.bursts.pop_front();
      return std::optional<std::uint64_t>();
    });
    if (lost_at_end) {
      counts_.frames.missing = std::max(counts_.frames.missing, *lost_at_end);
      break;
    }
    if (burst) take(std::move(*burst));
    const Time time = now();
    if (!burst) last_idle_ = time;
    const bool moved = scheduler_.poll(time, !burst);
    if (sharing.due(time)) share_counters();
    if (!burst && !moved)
      doorbell_.wait(std::min<Duration>(scheduler_.time_to_next_poll(time), 100ms));
  }
  scheduler_.drain();
}

void FrameEngine::share_counters() {
  shared_.set(EngineCounters::of(counts_, scheduler_.counters(), first_frame_));
}

}  // namespace headrace
