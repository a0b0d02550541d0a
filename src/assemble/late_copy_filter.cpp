#include "assemble/late_copy_filter.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <ranges>
#include <string_view>

#include "assemble/frame_assembler.hpp"

namespace headrace {
namespace {

// Hashing this much of each run takes about a millisecond. Small payloads are charged more, so that
// a run has a limited number of entries.
constexpr std::int64_t kWatchedBytes = std::int64_t{4} << 20U;
constexpr std::int64_t kLeastCharge = 1024;
constexpr std::size_t kMostSeen = 16384;
// No network delays a copy by this much more than the timeout.
constexpr Duration kLongestCopyDelay = 1s;
// Nor does one repeat this many packets in a row.
constexpr std::size_t kMostSuspects = 256;
// A payload is sparse if at most one of this many bytes is neither all zeros nor all ones.
constexpr std::size_t kSparseShare = 32;

}  // namespace

LateCopyFilter::LateCopyFilter(const AssemblyRules& rules, FrameSink& sink, Receiver& receiver)
    : rules_(rules), sink_(sink), receiver_(receiver) {
  begin_run(false, 0);
}

void LateCopyFilter::begin_run(bool is_acquisition, std::uint64_t frames) {
  if (span_) {
    if (earlier_)
      data_varies_ = std::ranges::any_of(senders_, [](const auto& entry) {
        return entry.second.new_packets > 0 && !entry.second.replays;
      });
    const Time forgotten = span_->heard - rules_.timeout - kLongestCopyDelay;
    earlier_ = std::exchange(span_, std::nullopt);
    const bool crowded = seen_.size() > kMostSeen || senders_.size() > kMostSeen;
    std::erase_if(seen_, [&](const auto& entry) {
      return entry.second.time < forgotten || (crowded && entry.second.run != run_);
    });
    std::erase_if(senders_, [&](const auto& entry) {
      return !entry.second.latest && (crowded || entry.second.heard < forgotten);
    });
  }
  for (auto& [origin, sender] : senders_) {
    if (sender.latest) sender.repeated = sender.new_packets == 0;
    sender.latest.reset();
    sender.new_packets = 0;
    sender.replays = false;
  }
  if (common_.size() > kMostSeen) common_.clear();
  common_.merge(std::exchange(common_from_next_run_, {}));
  ++run_;
  is_acquisition_ = is_acquisition;
  frames_ = frames;
  passed_bytes_ = 0;
  // Without ids, a copy cannot be told from a packet that has the same payload.
  budget_ = rules_.numbering.counts == Numbering::Counts::nothing ? 0 : kWatchedBytes;
}

bool LateCopyFilter::add_coalesced(Fragment& coalesced, bool may_wait) {
  if (coalesced.size == 0) return receiver_.take(coalesced, may_wait, Lifetime::burst);
  for (; coalesced.count > 0; drop_packets(coalesced, 1, rules_)) {
    if (budget_ <= 0) {
      if (held_bytes_ > 0) advance(Time::max());
      if (span_) span_->hashed = false;
      return pass_unseen(coalesced, may_wait, Lifetime::burst);
    }
    Fragment packet = coalesced;
    packet.count = 1;
    if (!add_packet(packet, may_wait)) return false;
    budget_ -= std::max<std::int64_t>(packet.size, kLeastCharge);
    // A narrow id comes round, and the same packet may then come again by right.
    const std::uint64_t period = rules_.numbering.period;
    if (period != 0 && span_ &&
        std::cmp_greater(rules_.numbering.distance(span_->first, span_->last), period / 4))
      budget_ = 0;
  }
  return true;
}

bool LateCopyFilter::add_packet(const Fragment& packet, bool may_wait) {
  Sender& sender = senders_[{packet.sender, packet.port}];
  sender.heard = packet.time;
  const std::uint64_t hash = hash_of(packet);
  if (!is_acquisition_) return pass(sender, packet, hash, may_wait, Lifetime::burst);

  const auto seen = seen_.find(identity_of(packet, hash));
  const Duration age = seen != seen_.end() ? packet.time - seen->second.time : Duration::max();
  const bool of_this_run = seen != seen_.end() && seen->second.run == run_;
  const bool is_copy = !of_this_run && age < rules_.timeout + kLongestCopyDelay;
  if (!is_copy && (of_this_run || sender.latest || !may_end_earlier_run(packet))) {
    if (of_this_run && age < rules_.timeout && packet.residence != Residence::device) {
      drop(packet, &PacketCounts::duplicate);
      return true;
    }
    decide(sender, place_of(packet));
    if (!pass(sender, packet, hash, may_wait, Lifetime::burst)) return false;
    ++sender.new_packets;
    return true;
  }
  const bool on_device = packet.residence == Residence::device;
  if (!on_device && is_taken(packet)) {
    drop(packet, &PacketCounts::late);
    return true;
  }
  // A common payload is held too, since it would take the place of a new packet that follows it.
  const bool repeats = on_device ? sender.latest || sender.opening == place_of(packet)
                                 : sender.latest && sender.new_packets == 0 && is_common(hash);
  if (sender.replays || (is_copy && repeats)) {
    decide(sender, place_of(packet));
    if (sender.replays) common_from_next_run_.insert(hash);
    return pass(sender, packet, hash, may_wait, Lifetime::burst);
  }
  hold(sender, packet, hash);
  return true;
}

std::uint64_t LateCopyFilter::hash_of(const Fragment& packet) {
  if (packet.residence == Residence::device) return kSparse;
  const std::byte* payload = packet.data;
  if (packet.residence == Residence::scattered) {
    fetched_.resize(packet.size);
    sink_.fetch(packet, fetched_.data());
    payload = fetched_.data();
  }
  const std::string_view text(reinterpret_cast<const char*>(payload), packet.size);
  // Dark and masked regions are zeros or ones, apart from a few hot pixels.
  const auto others =
      std::ranges::count_if(text, [](char byte) { return byte != '\0' && byte != '\xff'; });
  const bool sparse = static_cast<std::size_t>(others) * kSparseShare <= text.size();
  return (std::hash<std::string_view>{}(text) & ~kSparse) | (sparse ? kSparse : 0);
}

bool LateCopyFilter::is_taken(const Fragment& packet) const {
  const std::ranges::subrange at_its_place(
      seen_.lower_bound(identity_of(packet, 0)),
      seen_.upper_bound(identity_of(packet, ~std::uint64_t{0})));
  return std::ranges::any_of(at_its_place,
                             [&](const auto& seen) { return seen.second.run == run_; });
}

bool LateCopyFilter::precedes(Place first, Place second) const {
  const std::int64_t distance = rules_.numbering.distance(first.id, second.id);
  return distance > 0 || (distance == 0 && first.position < second.position);
}

std::int64_t LateCopyFilter::ids_per_frame(std::uint16_t packet_bytes) const {
  const Numbering& numbering = rules_.numbering;
  const std::uint64_t packets =
      numbering.counts == Numbering::Counts::frames ? 1 : rules_.frame_bytes / packet_bytes + 1;
  return static_cast<std::int64_t>(packets * numbering.index_step(packet_bytes));
}

bool LateCopyFilter::within_a_frame(const Suspect& suspect, Place other) const {
  return std::abs(rules_.numbering.distance(suspect.place().id, other.id)) <
         ids_per_frame(suspect.copy.latest().size);
}

// The last packets of a long run have no hashes, so they are suspected by their ids alone.
bool LateCopyFilter::may_end_earlier_run(const Fragment& packet) const {
  if (!earlier_ || earlier_->hashed || packet.epoch != earlier_->epoch ||
      packet.time >= earlier_->heard + rules_.timeout) {
    return false;
  }
  const Numbering& numbering = rules_.numbering;
  const std::int64_t frame = ids_per_frame(packet.size);
  const std::int64_t before_end = numbering.distance(packet.id, earlier_->last);
  const std::int64_t past_start = numbering.distance(earlier_->first, packet.id);
  const bool at_start = past_start >= 0 && past_start < frame * rules_.ports;
  return !at_start && before_end >= 0 && before_end <= frame * rules_.window;
}

bool LateCopyFilter::pass(Sender& sender, const Fragment& packet, std::uint64_t hash, bool may_wait,
                          Lifetime lifetime) {
  if (Fragment offered = packet; !pass_unseen(offered, may_wait, lifetime)) return false;
  seen_[identity_of(packet, hash)] = {run_, packet.time};
  if (!sender.latest || precedes(place_of(packet), sender.opening.value_or(Place())))
    sender.opening = place_of(packet);
  sender.latest = place_of(packet);
  passed_bytes_ += packet.size;
  return true;
}

bool LateCopyFilter::pass_unseen(Fragment& coalesced, bool may_wait, Lifetime lifetime) {
  const Numbering& numbering = rules_.numbering;
  const Fragment offered = coalesced;
  if (!receiver_.take(coalesced, may_wait, lifetime)) return false;
  if (!span_) span_ = {offered.id, offered.id, offered.epoch};
  span_->last = offered.id;
  if (numbering.has_own_id(offered.size, rules_.frame_bytes))
    span_->last += (offered.count - 1U) * numbering.packet_step(offered.size);
  span_->epoch = offered.epoch;
  span_->heard = offered.time;
  return true;
}

void LateCopyFilter::hold(Sender& sender, const Fragment& packet, std::uint64_t hash) {
  Suspects& held = sender.suspects;
  held.push_back({HeldPackets(rules_.carried_fields()), hash});
  held.back().copy.add(packet, sink_);
  held_bytes_ += packet.size;
  latest_held_ = std::max(latest_held_, packet.time);
  // The frames of a dark port must not fall out of the window while the other ports go on.
  const bool fill_window = held.size() > 2 && all_common(held) &&
                           frames_in(held) > std::max<std::uint64_t>(rules_.window / 2, 1);
  if (held.size() > kMostSuspects || fill_window) accept(sender, std::exchange(held, {}));
}

std::uint64_t LateCopyFilter::frames_in(const Suspects& held) const {
  std::uint64_t bytes = 0;
  for (const Suspect& suspect : held) bytes += suspect.copy.bytes();
  return bytes * rules_.ports / rules_.frame_bytes;
}

bool LateCopyFilter::all_common(const Suspects& held) const {
  return std::ranges::all_of(held, [&](const Suspect& one) { return is_common(one.hash); });
}

// A sender that has the same data again begins where it began before, and goes on in order.
bool LateCopyFilter::begin_the_run(const Sender& sender, const Suspects& held,
                                   std::optional<Place> next) const {
  if (held.empty()) return false;
  const bool whole = frames_in(held) > 0;
  const bool common = all_common(held);
  const bool opens =
      std::ranges::any_of(held, [&](const Suspect& one) { return sender.opening == one.place(); });
  if (!next) return held.size() > 2 || (whole && common) || (opens && (whole || held.size() > 1));
  const bool same_id = next->id == held.back().place().id;
  const bool may_begin = (common && (same_id || opens || (whole && held.size() > 2))) ||
                         (held.size() > 1 && opens && (whole || same_id));
  return may_begin && std::ranges::all_of(
                          held, [&](const Suspect& one) { return precedes(one.place(), *next); });
}

void LateCopyFilter::accept(Sender& sender, const Suspects& held) {
  sender.replays |= !all_common(held);
  for (const Suspect& suspect : held) {
    const Fragment packet = suspect.copy.fragments().front();
    held_bytes_ -= packet.size;
    common_from_next_run_.insert(suspect.hash);
    if (is_taken(packet)) {
      drop(packet, &PacketCounts::duplicate);
    } else if (!pass(sender, packet, suspect.hash, false, Lifetime::call)) {
      drop(packet, &PacketCounts::late);
    }
  }
}

template <typename Predicate>
void LateCopyFilter::reject(Suspects& held, Predicate is_late) {
  std::erase_if(held, [&](const Suspect& suspect) {
    if (!is_late(suspect)) return false;
    held_bytes_ -= suspect.copy.bytes();
    drop(suspect.copy.latest(), &PacketCounts::late);
    return true;
  });
}

void LateCopyFilter::decide(Sender& sender, std::optional<Place> next) {
  if (sender.suspects.empty()) return;
  Suspects held;
  for (Suspect& suspect : std::exchange(sender.suspects, {})) {
    // It may only have overtaken the new packet, so it waits to see whether another has its place.
    const bool early = next && is_common(suspect.hash) && precedes(*next, suspect.place()) &&
                       within_a_frame(suspect, *next);
    (early ? sender.suspects : held).push_back(std::move(suspect));
  }
  const auto in_turn = [&](const Suspect& suspect) {
    const Place place = suspect.place();
    return (sender.latest ? precedes(*sender.latest, place) : sender.opening == place) &&
           (!next || precedes(place, *next));
  };
  // A few copies among much new data are more likely to stand in for lost packets.
  if (sender.latest ? held.size() > sender.new_packets && std::ranges::all_of(held, in_turn)
                    : begin_the_run(sender, held, next)) {
    return accept(sender, held);
  }
  reject(held, [&](const Suspect& suspect) {
    if (is_common(suspect.hash)) return next && !precedes(suspect.place(), *next);
    // If it was the sender's data after all, that costs a frame only once.
    if (in_turn(suspect)) common_from_next_run_.insert(suspect.hash);
    return true;
  });
  const bool begin = !sender.latest && begin_the_run(sender, held, next);
  reject(held, [&](const Suspect& suspect) {
    if (!sender.latest) return !begin;
    return !in_turn(suspect) && !within_a_frame(suspect, *sender.latest);
  });
  accept(sender, held);
}

Time LateCopyFilter::end_of_wait(const Sender& sender) const {
  const Suspects& held = sender.suspects;
  const bool are_all =
      frames_ != 0 && (passed_bytes_ + held_bytes_) / rules_.frame_bytes >= frames_;
  const Duration brief = std::min(rules_.timeout / 4, kUsualGrace.reordered);
  if (all_common(held)) {
    const Time first = held.front().copy.latest().time;
    if (sender.latest) return first + (are_all ? brief : rules_.timeout / 4);
    if (begin_the_run(sender, held, std::nullopt))
      return sender.repeated && held.size() > 1 ? first : first + brief;
  }
  // Open frames must get their packets before they time out.
  const Duration wait = span_ ? rules_.timeout / 2 : rules_.timeout;
  return held.back().copy.latest().time + (are_all && !data_varies_ ? brief : wait);
}

void LateCopyFilter::advance(Time time, std::optional<std::uint16_t> port) {
  if (held_bytes_ == 0) return;
  for (auto& [origin, sender] : senders_) {
    if (port && origin.second != *port) continue;
    if (!sender.suspects.empty() && time >= end_of_wait(sender)) decide(sender, std::nullopt);
  }
}

void LateCopyFilter::drop(const Fragment& packet, std::uint64_t PacketCounts::* count) {
  if (packet.port >= dropped_.size()) dropped_.resize(packet.port + 1U);
  dropped_[packet.port].*count += packet.packets;
}

}  // namespace headrace
