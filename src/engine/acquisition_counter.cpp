#include "engine/acquisition_counter.hpp"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

/// A packet is received only once its fate is known, so the counts balance at any moment.
PacketCounts packets_since(const PacketCounts& total, const PacketCounts& before) {
  PacketCounts counts;
  for (const auto fate : {&PacketCounts::placed, &PacketCounts::filtered, &PacketCounts::malformed,
                          &PacketCounts::duplicate, &PacketCounts::late, &PacketCounts::stray,
                          &PacketCounts::no_buffer}) {
    counts.*fate = total.*fate - std::min(before.*fate, total.*fate);
    counts.received += counts.*fate;
  }
  counts.lost_before_receive = total.lost_before_receive - before.lost_before_receive;
  return counts;
}

}  // namespace

void AcquisitionCounter::start(const AcquisitionInfo& info, bool armed, std::uint64_t limit) {
  observer_.starting(armed);
  scheduler_.announce(
      {.kind = StreamEvent::Kind::start, .acquisition = info, .lost_before = lost_});
  info_ = info;
  limit_ = limit;
  latest_input_.reset();
  frames_ = {};
  built_before_ = scheduler_.counters();
  packets_before_ = packets_();
}

void AcquisitionCounter::end(const std::string& error) {
  if (!info_) return;
  AcquisitionInfo info = std::move(*info_);
  info_.reset();
  scheduler_.drain();
  observer_.count(frames(), packets_since(packets_(), packets_before_));
  scheduler_.announce({.kind = StreamEvent::Kind::end,
                       .acquisition = std::move(info),
                       .frames = frames(),
                       .error = error,
                       .lost_before = lost_});
}

void AcquisitionCounter::give_up(std::uint64_t frames) {
  frames_.missing += frames;
  lost_ += frames;
  end();
}

void AcquisitionCounter::note_lost(std::uint64_t lost) {
  if (lost <= lost_) return;
  if (const auto left = room(); left && lost - lost_ >= *left) give_up(*left);
  frames_.missing += lost - lost_;
  lost_ = lost;
}

void AcquisitionCounter::note_frames(std::uint64_t complete, std::uint64_t incomplete,
                                     std::uint64_t discarded) {
  frames_.complete += complete;
  frames_.incomplete += incomplete;
  frames_.discarded += discarded;
  lost_ += discarded;
  if (room() == 0U) end();
}

void AcquisitionCounter::share() {
  if (info_ && latest_input_) observer_.count(frames(), packets_since(packets_(), packets_before_));
}

FrameCounts AcquisitionCounter::frames() const {
  const BatchBuilder::Counters& built = scheduler_.counters();
  FrameCounts frames = frames_;
  frames.published = built.published - built_before_.published;
  frames.vetoed = built.vetoed - built_before_.vetoed;
  frames.merged = built.merged - built_before_.merged;
  return frames;
}

}  // namespace headrace
