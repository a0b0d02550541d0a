#include "assemble/sender_run.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

/// How far a packet counter is past its origin. The result is negative for a counter just before
/// the origin, where the first frame has yet to start.
std::int64_t past_origin(const Numbering& numbering, std::uint64_t origin, std::uint64_t id) {
  constexpr std::int64_t kJustBefore = -65536;
  constexpr std::uint64_t kMaxIndex = std::uint64_t{1} << 61U;
  const std::int64_t distance = numbering.distance(origin, id);
  if (distance >= kJustBefore && distance < static_cast<std::int64_t>(kMaxIndex)) return distance;
  return static_cast<std::int64_t>((static_cast<std::uint64_t>(distance) + numbering.period) %
                                   kMaxIndex);
}

}  // namespace

std::uint64_t earliest_id(const Numbering& numbering, std::span<const Fragment> fragments) {
  // Ids are unwrapped one at a time, since together they may span over half of a narrow counter.
  UnwrappedId at{fragments.front().id, 0};
  UnwrappedId earliest = at;
  for (const Fragment& fragment : fragments) {
    at = {fragment.id, at.index + numbering.distance(at.id, fragment.id)};
    if (at.index < earliest.index) earliest = at;
  }
  return earliest.id;
}

SenderRun::SenderRun(const AssemblyRules& rules, std::uint32_t number,
                     std::span<const Fragment> first, bool after_silence)
    : number_(number),
      epoch_(first.front().epoch),
      first_packet_(first.front().time),
      began_(first.back().time),
      after_silence_(after_silence),
      frame_bytes_(rules.frame_bytes),
      uneven_(rules.numbering.step == 0),
      step_(static_cast<std::int64_t>(rules.numbering.step)),
      widest_step_(widest_step(rules.numbering)),
      start_{earliest_id(rules.numbering, first), 0} {
  const Numbering& numbering = rules.numbering;
  if (numbering.counts != Numbering::Counts::frames) {
    const auto votes = [&](const Fragment& fragment) {
      return std::pair(std::ranges::count(first, fragment.size, &Fragment::size), fragment.size);
    };
    packet_bytes_ = std::ranges::max_element(first, {}, votes)->size;
    step_ = divide_up(frame_bytes_, packet_bytes_);
    if (numbering.counts == Numbering::Counts::bytes) {
      // A packet may hold many frames, and the next must still be within range.
      step_ = std::max<std::int64_t>(frame_bytes_, kMaxDatagramBytes / 8);
      packet_bytes_ = 1;
    }
    if (numbering.origin) start_.index = past_origin(numbering, *numbering.origin, start_.id);
  }
  front_ = furthest_ = start_;
  resume(began_);
}

std::int64_t SenderRun::widest_step(const Numbering& numbering) {
  constexpr std::uint64_t kAnHourOfNanoseconds = std::uint64_t{1} << 42U;
  return static_cast<std::int64_t>(numbering.period == 0
                                       ? kAnHourOfNanoseconds
                                       : std::min(numbering.period / 8 + 1, kAnHourOfNanoseconds));
}

std::int64_t SenderRun::span_of(std::int64_t frames) const {
  return step_ == 0 ? widest_step_ : frames * step_;
}

FrameKey SenderRun::frame_at(std::int64_t index) const {
  if (packet_bytes_ == 0) return {number_, index};
  return {number_,
          static_cast<std::int64_t>(floor_divide(Wide{index} * packet_bytes_, frame_bytes_))};
}

std::uint32_t SenderRun::position_of(std::int64_t index, const Fragment& fragment) const {
  if (packet_bytes_ == 0) return fragment.position;
  return static_cast<std::uint32_t>(Wide{index} * packet_bytes_ -
                                    Wide{frame_at(index).number} * frame_bytes_);
}

void SenderRun::advance_front(UnwrappedId current) {
  if (current.index <= front_.index) return;
  // One step says little of the next. Two fields of video may be 1 apart, and their pictures 3,600.
  if (uneven_ && front_.index != start_.index) {
    if (step_ == 0) step_ = std::clamp<std::int64_t>(front_.index - start_.index, 0, widest_step_);
    const std::int64_t latest = std::min(current.index - front_.index, widest_step_);
    step_ = std::max(latest, step_ - step_ / 64);
  }
  front_ = current;
}

}  // namespace headrace
