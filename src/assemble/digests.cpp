#include "assemble/digests.hpp"

#include <algorithm>
#include <functional>
#include <string_view>

namespace headrace {
namespace {

constexpr std::size_t kMaxDigests = 16384;
// Hashing this much takes about a millisecond.
constexpr std::int64_t kSampledBytes = std::int64_t{4} << 20U;
// Small payloads are charged this much, so that one sample cannot fill the table.
constexpr std::int64_t kMinCharge = 1024;

}  // namespace

Digests::Digests(const AssemblyRules& rules, FrameSink& sink)
    : sink_(sink),
      numbering_(rules.numbering),
      bytes_for_each_id_(rules.numbering.counts == Numbering::Counts::frames ? rules.frame_bytes
                                                                             : 0),
      entries_(kMaxDigests) {}

void Digests::sample(bool in_any_memory) {
  in_any_memory_ = in_any_memory || (in_any_memory_ && budget_ > 0);
  budget_ = kSampledBytes;
}

// Consecutive packets get consecutive entries, so that they replace only the oldest.
Digests::Entry& Digests::entry_for(FrameKey packet, const Fragment& fragment) {
  const std::uint64_t for_each_id = (bytes_for_each_id_ / fragment.size + 1) | 1U;
  const std::uint64_t step = std::max<std::uint64_t>(numbering_.index_step(fragment.size), 1);
  const std::uint64_t ordinal = static_cast<std::uint64_t>(packet.number) / step * for_each_id +
                                fragment.position / fragment.size;
  return entries_[(ordinal + packet.run % 2 * (kMaxDigests / 2)) % kMaxDigests];
}

std::uint64_t Digests::hash_of(const Fragment& fragment) {
  const std::byte* payload = fragment.data;
  if (fragment.residence == Residence::device || fragment.residence == Residence::scattered) {
    fetched_.resize(fragment.size);
    sink_.fetch(fragment, fetched_.data());
    payload = fetched_.data();
  }
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(payload), fragment.size});
}

void Digests::add(FrameKey packet, const Fragment& fragment, SenderIndex sender) {
  budget_ -= std::max<std::int64_t>(fragment.size, kMinCharge);
  entry_for(packet, fragment) = {
      packet, hash_of(fragment), fragment.time, fragment.position, fragment.size, sender};
}

std::optional<Digests::Original> Digests::compare(FrameKey packet, const Fragment& fragment) {
  const Entry& entry = entry_for(packet, fragment);
  if (entry.packet != packet || entry.position != fragment.position || entry.size != fragment.size)
    return std::nullopt;
  return Original{entry.sender, entry.time, entry.hash == hash_of(fragment)};
}

}  // namespace headrace
