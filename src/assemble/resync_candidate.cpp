#include "assemble/resync_candidate.hpp"

#include <algorithm>
#include <compare>
#include <utility>

namespace headrace {
namespace {

// These thresholds are tuned against the tests, not derived. docs/design/restart-detection.md says
// what each one guards against.
//
// One corrupt packet, or two that happen to agree, must not move the stream.
constexpr std::uint32_t kFewPackets = 3;
// Recent ids that come again are usually duplicates, so they need many packets and several frames.
constexpr std::uint32_t kManyPackets = 16;
constexpr std::uint64_t kRepeatedFrames = 4;
// A candidate that exceeds both of these is accepted even if each packet might just be late, since
// the stream is evidently there now. They also limit the memory that the copies take.
constexpr std::size_t kMaxPackets = 256;
constexpr std::uint64_t kMaxFrames = 8;

}  // namespace

void ResyncCandidate::add(const Fragment& fragment, Kind kind, Weight weight, FrameSink& sink) {
  const auto order = size() == 0 ? std::strong_ordering::greater
                                 : std::pair(fragment.id, fragment.sent_position()) <=>
                                       std::pair(latest().id, latest().sent_position());
  several_ids_ |= evidence_ > 0 && fragment.id != latest().id;
  kind_ = std::min(kind_, kind);
  holds_placeable_ |= weight == Weight::placeable;
  held_.add(fragment, sink);
  // A packet counts once, however many fragments it has.
  const std::uint32_t evidence = weight <= Weight::evidence ? fragment.packets : 0;
  unexplained_ += evidence;
  new_data_ += weight <= Weight::new_sender ? fragment.packets : 0;
  new_sender_ |= weight == Weight::new_sender;
  distinct_bytes_ += std::is_eq(order) ? 0 : fragment.size;
  if (std::is_eq(order)) {
    ++repeats_;
  } else if (std::is_lt(order) && goes_back()) {
    // A restarted sender counts upwards, whereas duplicates come in any order.
    evidence_ -= std::min(evidence_, kFewPackets);
    if (evidence_ == 0) rising_bytes_ = 0;
  } else {
    evidence_ += evidence;
    rising_bytes_ += fragment.size;
  }
}

void ResyncCandidate::contradict() {
  ++contradictions_;
  new_data_ = 0;
  evidence_ = 0;
  rising_bytes_ = 0;
  several_ids_ = false;
}

bool ResyncCandidate::confirmed(std::uint32_t frame_bytes, std::uint64_t share) const {
  if (rejected()) return false;
  if (size() > kMaxPackets && held_.bytes() > kMaxFrames * frame_bytes) return true;
  // The old sender may be a rival that only waits for its turn, so a new one gets no short cut.
  const bool certain = fresh() && (after_silence_ || !new_sender_);
  if (goes_back() && certain && evidence_ >= kFewPackets && rising_bytes_ >= share) return true;
  switch (kind_) {
    case Kind::beginning:
      return evidence_ >= kFewPackets;
    case Kind::jump:
      return evidence_ >= kFewPackets && several_ids_;
    case Kind::rewind:
      return evidence_ >= 2 * kFewPackets && rising_bytes_ > 2 * share;
    case Kind::repeat:
      return evidence_ >= kManyPackets && rising_bytes_ >= kRepeatedFrames * frame_bytes;
  }
  return false;
}

bool ResyncCandidate::likely(std::uint64_t share) const {
  if (kind_ == Kind::repeat) return false;
  if (kind_ == Kind::rewind && !after_silence_)
    return evidence_ >= kFewPackets && rising_bytes_ > share;
  return evidence_ >= kFewPackets || (evidence_ == 2 && rising_bytes_ >= share);
}

bool ResyncCandidate::fresh() const {
  // One corrupt id also looks like new data, but seldom lands on the start of the run.
  return (after_silence_ && unexplained_ > 0 && !contradicted()) ||
         new_data_ >= (kind_ == Kind::rewind ? 1 : kFewPackets);
}

bool ResyncCandidate::rejected() const {
  // One packet that is sent over and over must not pile up.
  if (repeats_ >= kManyPackets && repeats_ > size() * 3 / 4) return true;
  // Packets that fit open frames are released at the first contradiction, before those frames
  // close.
  if (holds_placeable_) return contradicted() || (evidence_ == 0 && size() >= kMaxPackets);
  return contradictions_ >= (kind_ == Kind::repeat ? kFewPackets : kManyPackets);
}

}  // namespace headrace
