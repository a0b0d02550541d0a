#include "engine/run_separator.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

namespace headrace {

RunSeparator::RunSeparator(AssemblyRules rules, FrameSink& sink, AcquisitionCounter& acquisition)
    : rules_(std::move(rules)),
      sink_(sink),
      acquisition_(acquisition),
      assembler_(make_assembler(rules_, *this)),
      filter_(rules_, sink, *this),
      clocks_(rules_.ports) {}

bool RunSeparator::take(Fragment& coalesced, bool may_wait, Lifetime lifetime) {
  const Time time = coalesced.time;
  const bool is_notice = coalesced.size == 0;
  lifetime_ = lifetime;
  if (!assembler_->add_coalesced(coalesced, may_wait)) return false;
  if (is_notice) return true;
  latest_packet_ = std::max(latest_packet_, time);
  acquisition_.note_input(time);
  return true;
}

void RunSeparator::deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) {
  acquisition_.note_lost(earlier_.frames.lost() + lost_before);
  const bool complete = frame.complete();
  sink_.deliver(slot, std::move(frame), acquisition_.lost());
  acquisition_.note_frames(complete ? 1 : 0, complete ? 0 : 1, 0);
}

void RunSeparator::deliver_whole(const WholeFrames& frames, std::uint64_t lost_before) {
  // Frames that straddle the acquisition's end, or whose bytes do not last, go one at a time.
  if (lifetime_ == Lifetime::call || frames.count() > acquisition_.room().value_or(frames.count()))
    return FrameSink::deliver_whole(frames, lost_before);
  sink_.deliver_whole(frames, acquisition_.lost());
  acquisition_.note_frames(frames.count(), 0, 0);
}

void RunSeparator::discard(SlotIndex slot) {
  sink_.discard(slot);
  const FrameCounts counts = assembler_->counters().frames;
  // The slot of a stray packet is discarded too, but was no frame's.
  if (std::exchange(discarded_, counts.discarded) == counts.discarded) return;
  acquisition_.note_lost(earlier_.frames.lost() + counts.lost() - 1);
  acquisition_.note_frames(0, 1, 1);
}

// Each run's assembler would give the same warnings, with other numbers.
void RunSeparator::warn(const std::string& message) {
  constexpr std::size_t kMostWarnings = 64;
  std::string kind = message;
  std::erase_if(kind, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  if (warnings_.size() < kMostWarnings && warnings_.insert(std::move(kind)).second)
    sink_.warn(message);
}

void RunSeparator::advance(std::uint16_t port, Time time) {
  clocks_.at(port) = std::max(clocks_.at(port), time);
  filter_.advance(clocks_[port], port);
  assembler_->advance(port, time);
  check_timeout(std::ranges::min(clocks_));
}

void RunSeparator::advance(Time time) {
  filter_.advance(time);
  assembler_->advance(time);
  check_timeout(time);
}

void RunSeparator::end(std::uint16_t port) {
  clocks_.at(port) = Time::max();
  filter_.advance(Time::max(), port);
  assembler_->end(port);
}

void RunSeparator::check_timeout(Time clock) {
  const std::optional<Time> latest = acquisition_.latest_input();
  if (!acquisition_.room() || !latest) return;
  // A sender whose packets are being held is not silent.
  if (clock < std::max(*latest, filter_.latest_held()) + timeout_) return;
  finish();
  const std::uint64_t missing = acquisition_.room().value_or(0);
  acquisition_.give_up(missing);
  // In the same run, a later frame would show the same loss again, as a gap.
  earlier_.frames.missing += missing;
  begin_run(std::nullopt);
}

void RunSeparator::finish() {
  filter_.advance(Time::max());
  assembler_->finish();
}

void RunSeparator::stop_opening_frames() {
  filter_.advance(Time::max());
  assembler_->stop_opening_frames();
}

void RunSeparator::cross(const RunBoundary& boundary) {
  finish();
  acquisition_.end(boundary.error);
  begin_run(boundary.next);
  if (!boundary.next) return;
  timeout_ = boundary.timeout.value_or(rules_.timeout);
  acquisition_.start(*boundary.next, true, boundary.next->frames);
}

void RunSeparator::begin_run(const std::optional<AcquisitionInfo>& acquisition) {
  const std::uint64_t frames = acquisition ? acquisition->frames : 0;
  const AssemblyCounters ended = assembler_->counters();
  if (ended.frames.complete + ended.frames.incomplete > 0)
    restarts_ += static_cast<std::uint32_t>(ended.restarts) + 1;
  earlier_ += ended;
  discarded_ = 0;
  assembler_ = assembler_->next_run({restarts_, frames});
  filter_.begin_run(acquisition.has_value(), frames);
  for (std::size_t index = 0; index < clocks_.size(); ++index) {
    const auto port = static_cast<std::uint16_t>(index);
    if (clocks_[index] == Time::max()) {
      assembler_->end(port);
    } else {
      assembler_->advance(port, clocks_[index]);
    }
  }
}

AssemblyCounters RunSeparator::counters() const {
  AssemblyCounters all = earlier_;
  all += assembler_->counters();
  const std::vector<PacketCounts>& dropped = filter_.dropped();
  all.ports.resize(std::max(all.ports.size(), dropped.size()));
  for (std::size_t port = 0; port < dropped.size(); ++port)
    all.ports[port].packets += dropped[port];
  return all;
}

}  // namespace headrace
