#include "engine/frame_engine.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"

namespace headrace {
namespace {

/// Lays an armed acquisition's metadata over that of its series, if both together fit the limit.
std::string joined_metadata(const std::string& series, const std::string& armed) {
  const std::string text = overlaid(series, armed);
  return text.size() <= AcquisitionInfo::kMostMetadataBytes ? text : armed;
}

}  // namespace

void FrameEngine::post(FrameBurst burst, const PacketCounts& messages) {
  inbox_.with([&](Inbox& inbox) { inbox.items.emplace_back(Arrival{std::move(burst), messages}); });
  doorbell_.notify();
}

void FrameEngine::post(RunBoundary boundary) {
  inbox_.with([&](Inbox& inbox) { inbox.items.emplace_back(std::move(boundary)); });
  doorbell_.notify();
}

void FrameEngine::end(std::uint64_t lost) {
  inbox_.with([&](Inbox& inbox) { inbox.lost_at_end = lost; });
  doorbell_.notify();
}

void FrameEngine::cross(const RunBoundary& boundary) {
  if (boundary.next) {
    armed_ = boundary;
  } else if (boundary.applies()) {
    if (!acquisition_.active()) start_armed(nullptr);
    acquisition_.end(boundary.error);
  }
  boundary.crossed();
}

void FrameEngine::start_armed(const AcquisitionInfo* series) {
  if (!armed_ || !armed_->next) return;
  AcquisitionInfo info = std::move(*armed_->next);
  const std::uint64_t limit = info.frames;
  timeout_ = armed_->timeout || series != nullptr ? armed_->timeout : options_.timeout;
  armed_.reset();
  if (series != nullptr) {
    if (limit == 0) info.frames = series->frames;
    info.metadata = joined_metadata(series->metadata, info.metadata);
  }
  acquisition_.start(info, true, limit);
}

void FrameEngine::note_lost_upstream(std::uint64_t lost) {
  const std::uint64_t fresh = lost - std::min(lost, lost_upstream_);
  const std::uint64_t missing = fresh - std::min(fresh, std::exchange(given_up_, 0));
  lost_upstream_ += fresh;
  counts_.frames.missing += missing;
  acquisition_.note_lost(counts_.frames.lost());
}

void FrameEngine::check_timeout(Time time) {
  const std::optional<Time> latest = acquisition_.latest_input();
  const std::optional<std::uint64_t> room = acquisition_.room();
  if (!room || !latest || !timeout_ || time < *latest + *timeout_) return;
  given_up_ = *room;
  counts_.frames.missing += *room;
  acquisition_.give_up(*room);
}

void FrameEngine::take(StreamEvent event) {
  note_lost_upstream(event.lost_before);
  switch (event.kind) {
    case StreamEvent::Kind::start:
      in_series_ = true;
      acquisition_.end();
      if (armed_) return start_armed(&event.acquisition);
      return acquisition_.start(event.acquisition, false, 0);
    case StreamEvent::Kind::end:
      in_series_ = false;
      // The source reports what was lost. Other frames that never came were vetoed, merged or
      // unsent.
      return acquisition_.end(event.error);
    case StreamEvent::Kind::change:
      event.lost_before = acquisition_.lost();
      return scheduler_.announce(std::move(event));
  }
}

// The scheduler gets the frames in runs, which end at a discarded frame or an acquisition's end.
void FrameEngine::deliver(FrameBurst& burst) {
  const std::byte* at = burst.data.get();
  FrameBurst run;
  std::uint64_t incomplete = 0;
  const auto pass_run = [&] {
    const std::uint64_t frames = run.frames.size();
    if (frames == 0) return;
    scheduler_.deliver_finished(std::exchange(run, {}));
    acquisition_.note_frames(frames - incomplete, incomplete, 0);
    incomplete = 0;
  };
  for (std::size_t i = 0; i < burst.frames.size(); ++i) {
    FrameInfo& frame = burst.frames[i];
    if (frame.size > options_.chain.input_bytes())
      fail("frame {} has more values than its shape allows", frame.id);
    if (burst.lost_before[i] != lost_upstream_ || given_up_ > 0) {
      pass_run();
      note_lost_upstream(burst.lost_before[i]);
    }
    if (armed_ && !in_series_ && !acquisition_.active()) {
      pass_run();
      start_armed(nullptr);
    }
    const std::byte* const data = std::exchange(at, at + frame.size);
    ++(frame.complete() ? counts_.frames.complete : counts_.frames.incomplete);
    if (!frame.complete() && options_.incomplete == Incomplete::discard) {
      pass_run();
      ++counts_.frames.discarded;
      acquisition_.note_frames(0, 1, 1);
      continue;
    }
    if (run.frames.empty()) {
      run.data = {burst.data, data};
      run.frames.reserve(burst.frames.size() - i);
    }
    incomplete += frame.complete() ? 0 : 1;
    run.frames.push_back(std::move(frame));
    run.lost_before.push_back(acquisition_.lost());
    if (!burst.meta.empty()) run.meta.push_back(std::move(burst.meta[i]));
    if (acquisition_.room() == run.frames.size()) pass_run();
  }
  pass_run();
}

void FrameEngine::take(Arrival arrival) {
  FrameBurst& burst = arrival.burst;
  const auto starts = [](const StreamEvent& event) {
    return event.kind == StreamEvent::Kind::start;
  };
  // A burst's messages belong to the series that it starts, if there is one.
  if (std::ranges::none_of(burst.events, starts)) messages_ = arrival.messages;
  for (StreamEvent& event : burst.events) take(std::move(event));
  messages_ = arrival.messages;
  if (burst.frames.empty()) return;
  if (options_.lists_high_gain && !options_.chain.stages.empty()) {
    // The ranges describe raw frames, so they do not go on with the stages' output.
    const std::vector<std::string> meta = std::exchange(burst.meta, {});
    const std::size_t read = options_.chain.flag_reader() != nullptr ? meta.size() : 0;
    for (std::size_t i = 0; i < read; ++i) high_gain_.restore(meta[i], burst.frames[i]);
  }
  if (!first_frame_) {
    first_frame_ = now();
    first_restarts_ = burst.frames.front().restarts;
  }
  counts_.restarts = burst.frames.back().restarts - first_restarts_;
  deliver(burst);
  acquisition_.note_input(now());
}

void FrameEngine::run() {
  const AtExit last_counts([this] { share_counters(); });
  Ticker sharing(20ms);
  for (;;) {
    scheduler_.run_posted();
    std::optional<Item> item;
    const std::optional<std::uint64_t> lost_at_end = inbox_.with([&](Inbox& inbox) {
      if (inbox.items.empty()) return inbox.lost_at_end;
      item = std::move(inbox.items.front());
      inbox.items.pop_front();
      return std::optional<std::uint64_t>();
    });
    if (lost_at_end) {
      note_lost_upstream(*lost_at_end);
      break;
    }
    if (item && std::holds_alternative<RunBoundary>(*item)) {
      cross(std::get<RunBoundary>(*item));
    } else if (item) {
      take(std::get<Arrival>(std::move(*item)));
    }
    const Time time = now();
    if (!item) {
      last_idle_ = time;
      check_timeout(time);
    }
    const bool moved = scheduler_.poll(time, !item);
    if (sharing.due(time)) share_counters();
    if (!item && !moved) {
      doorbell_.wait(std::min<Duration>(scheduler_.time_to_next_poll(time),
                                        acquisition_.room() ? 10ms : 100ms));
    }
  }
  acquisition_.end();
  scheduler_.drain();
}

void FrameEngine::share_counters() {
  shared_.set(EngineCounters::of(counts_, scheduler_.counters(), first_frame_));
  acquisition_.share();
}

}  // namespace headrace
