// When the first frame of a run, or the first after a silence, may close before the window or the
// timeout. It has no closed frame to follow, so only time can show that no earlier one is coming.
// docs/design/restart-detection.md gives the reasons.
#include <algorithm>

#include "assemble/assembler.hpp"

namespace headrace {
namespace {

// A sender on another port that is no module but a rival shows that within this time, as it is
// already sending. Low latency does not shorten it.
constexpr Duration kRefutationTime = 5ms;

}  // namespace

bool Assembler::nothing_precedes(const FrameTable::FirstFrame& frame) const {
  const Numbering& numbering = rules_.numbering;
  const SenderRun& run = runs_.back();
  return numbering.counts == Numbering::Counts::frames && frame.id == numbering.lowest &&
         !numbering.wraps_often() && (run.number() == 0 || run.after_silence());
}

bool Assembler::has_expected_frames() const {
  const FrameCounts& closed = table_.counts();
  return expected_frames_ != 0 &&
         closed.complete + closed.incomplete + closed.missing + table_.open_frames() ==
             expected_frames_;
}

bool Assembler::holds_expected_frames(const ResyncCandidate& candidate) const {
  return expected_frames_ != 0 && runs_.empty() && rules_.grace &&
         bytes_held_with(candidate) / rules_.frame_bytes >= expected_frames_;
}

std::uint64_t Assembler::bytes_held_with(const ResyncCandidate& candidate) const {
  std::uint64_t bytes = 0;
  for (const Port& port : ports_) {
    for (const ResyncCandidate& held : port.candidates) {
      if (same_candidate(held.latest(), candidate.latest())) bytes += held.distinct_bytes();
    }
  }
  return bytes;
}

bool Assembler::first_frame_is_due(std::optional<FrameKey> passed) const {
  const std::optional<FrameTable::FirstFrame> frame = table_.first_frame();
  if (!frame || !rules_.grace || frame->key.run != runs_.back().number()) return false;
  if (passed && passed->run != frame->key.run) return false;
  bool unheard_port = false;
  // The sender of an acquisition has no reason to restart, so only new data shows that it has.
  const bool has_all = has_expected_frames() && !frame->gaps_follow;
  for (const Port& port : ports_) {
    if (has_all && std::ranges::none_of(port.candidates, &ResyncCandidate::has_new_data)) continue;
    if (!port.candidates.empty() || (port.live && port.progress && port.run != frame->key.run))
      return false;
    // A step back into a hole may have been a restarted sender's first packet.
    if (port.revisited) return false;
    unheard_port |= port.live && !port.progress;
  }
  const bool shared_port = senders_.any_share_a_port(frame->key.run);
  // New senders on one port may be rivals that have yet to send the same bytes.
  if (shared_port && frame->shared_anew && !has_all) return false;
  const bool may_lag =
      !has_all && (unheard_port || shared_port || frame->gaps_follow) && !nothing_precedes(*frame);
  Duration wait = may_lag ? rules_.grace->lagging : rules_.grace->reordered;
  if (has_all && !shared_port && !rules_.may_overrun) wait = Duration::zero();
  if (frame->shared_anew) wait = std::max(wait, kRefutationTime);
  return wait == Duration::zero() || clock_ >= frame->latest_packet + wait;
}

// A frame of one or two packets, or one whose id is far ahead, is too little to confirm a candidate
// while the stream flows. After a silence on all ports, there is no stream that it could disturb.
bool Assembler::is_triggered(const ResyncCandidate& candidate, Time clock) const {
  const Time latest = candidate.latest().time;
  if (!rules_.grace || !candidate.after_silence() || candidate.contradicted() ||
      latest < last_placed_ + rules_.timeout ||
      clock < latest + std::max(rules_.grace->reordered, kRefutationTime)) {
    return false;
  }
  return bytes_held_with(candidate) % rules_.frame_bytes == 0;
}

}  // namespace headrace
