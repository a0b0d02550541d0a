#include "assemble/claim.hpp"

#include <algorithm>
#include <compare>
#include <tuple>

namespace headrace {
namespace {

constexpr std::uint32_t kSeveral = 3;
constexpr std::uint32_t kMany = 16;
constexpr std::uint64_t kRepeatedFrames = 4;
// Beyond both of these the stream is plainly elsewhere, however expected each packet was.
// They also bound the copies.
constexpr std::size_t kMostPackets = 256;
constexpr std::uint64_t kMostFrames = 8;

}  // namespace

void Claim::add(const Fragment& fragment, Kind kind, Weight weight) {
  const auto order = fragments_.empty() ? std::strong_ordering::greater
                                        : std::tie(fragment.id, fragment.position) <=>
                                              std::tie(latest().id, latest().position);
  kind_ = std::min(kind_, kind);
  holds_placeable_ |= weight == Weight::placeable;
  fragments_.push_back(fragment);
  payloads_.insert(payloads_.end(), fragment.data, fragment.data + fragment.size);
  if (std::is_eq(order)) {
    // One packet sent over and over must neither prove anything nor pile up.
    ++echoes_;
    if (echoes_ >= kMany && echoes_ > size() * 3 / 4) contradictions_ = kMany;
  } else if (std::is_lt(order) && kind_ != Kind::elsewhere) {
    // A sender that starts over counts upwards; duplicates come in any order.
    witnesses_ -= std::min(witnesses_, kSeveral);
    if (witnesses_ == 0) witness_bytes_ = 0;
  } else if (weight == Weight::witness) {
    ++witnesses_;
    witness_bytes_ += fragment.size;
  }
}

void Claim::contradict() {
  ++contradictions_;
  if (kind_ == Kind::elsewhere) return;  // Packets from both sides of a jump may interleave.
  witnesses_ = 0;
  witness_bytes_ = 0;
}

bool Claim::proven(std::uint32_t frame_bytes) const {
  if (refuted()) return false;
  if (size() > kMostPackets && payloads_.size() > kMostFrames * frame_bytes) return true;
  switch (kind_) {
    case Kind::elsewhere:
      return witnesses_ >= kSeveral;
    case Kind::rewind:
      return after_silence_ ? witnesses_ >= kSeveral && witness_bytes_ >= frame_bytes
                            : witnesses_ >= 2 * kSeveral && witness_bytes_ > frame_bytes;
    case Kind::repeat:
      return witnesses_ >= kMany && witness_bytes_ >= kRepeatedFrames * frame_bytes;
  }
  return false;
}

bool Claim::likely(std::uint32_t frame_bytes) const {
  if (contradicted() || kind_ == Kind::repeat) return false;
  return kind_ == Kind::elsewhere ? witnesses_ >= 2 && witness_bytes_ >= frame_bytes
                                  : witnesses_ >= kSeveral && witness_bytes_ > frame_bytes;
}

bool Claim::refuted() const {
  if (holds_placeable_) return contradicted();  // Before its frame can close.
  return contradictions_ >= (kind_ == Kind::repeat ? kSeveral : kMany);
}

std::vector<Fragment> Claim::fragments() const {
  std::vector<Fragment> fragments = fragments_;
  const std::byte* payload = payloads_.data();
  for (Fragment& fragment : fragments) {
    fragment.data = payload;
    payload += fragment.size;
  }
  return fragments;
}

}  // namespace headrace
