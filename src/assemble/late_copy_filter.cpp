#include "assemble/late_copy_filter.hpp"

#include <algorithm>
#include <functional>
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
    earlier_ = std::exchange(span_, std::nullopt);
    const Time forgotten = earlier_->heard - rules_.timeout - kLongestCopyDelay;
    const bool crowded = seen_.size() > kMostSeen || senders_.size() > kMostSeen;
    std::erase_if(seen_, [&](const auto& entry) {
      return entry.second.time < forgotten || (crowded && entry.second.run != run_);
    });
    std::erase_if(senders_, [&](const auto& entry) {
      return !entry.second.latest && (crowded || entry.second.heard < forgotten);
    });
  }
  for (auto& [origin, sender] : senders_) {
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
  Sender& sender =
      senders_.try_emplace({packet.sender, packet.port}, rules_.carried_fields()).first->second;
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
  const bool in_turn = sender.latest || sender.opening == place_of(packet);
  if (sender.replays || (is_copy && in_turn && is_common(hash))) {
    if (!sender.latest && sender.suspects.size() > 0) accept_replay(sender);
    decide(sender, place_of(packet));
    if (sender.replays) common_from_next_run_.insert(hash);
    return pass(sender, packet, hash, may_wait, Lifetime::burst);
  }
  hold(sender, packet, hash);
  return true;
}

std::uint64_t LateCopyFilter::hash_of(const Fragment& packet) {
  if (packet.residence == Residence::device) return 0;
  const std::byte* payload = packet.data;
  if (packet.residence == Residence::scattered) {
    fetched_.resize(packet.size);
    sink_.fetch(packet, fetched_.data());
    payload = fetched_.data();
  }
  const std::string_view text(reinterpret_cast<const char*>(payload), packet.size);
  // Dark and masked regions are all zeros or all ones.
  const bool blank = (text.front() == '\0' || text.front() == '\xff') &&
                     text.substr(1) == text.substr(0, text.size() - 1);
  return blank ? 0 : std::hash<std::string_view>{}(text);
}

bool LateCopyFilter::precedes(Place first, Place second) const {
  const std::int64_t distance = rules_.numbering.distance(first.id, second.id);
  return distance > 0 || (distance == 0 && first.position < second.position);
}

// The last packets of a long run have no hashes, so they are suspected by their ids alone.
bool LateCopyFilter::may_end_earlier_run(const Fragment& packet) const {
  if (!earlier_ || earlier_->hashed || packet.epoch != earlier_->epoch ||
      packet.time >= earlier_->heard + rules_.timeout) {
    return false;
  }
  const Numbering& numbering = rules_.numbering;
  const std::uint64_t packets =
      numbering.counts == Numbering::Counts::frames ? 1 : rules_.frame_bytes / packet.size + 1;
  const auto frame = static_cast<std::int64_t>(packets * numbering.index_step(packet.size));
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
  sender.suspects.add(packet, sink_);
  sender.hashes.push_back(hash);
  held_bytes_ += packet.size;
  if (sender.suspects.size() > kMostSuspects) accept_replay(sender);
}

bool LateCopyFilter::holds_opening(const Sender& sender) const {
  return std::ranges::any_of(sender.suspects.fragments(), [&](const Fragment& packet) {
    return sender.opening == place_of(packet);
  });
}

bool LateCopyFilter::holds_only_common(const Sender& sender) const {
  return std::ranges::all_of(sender.hashes, [&](std::uint64_t hash) { return is_common(hash); });
}

// A sender that has the same data again begins where it began before, and goes on in order.
bool LateCopyFilter::begin_the_run(const Sender& sender, std::optional<Place> next) const {
  const HeldPackets& held = sender.suspects;
  const bool whole = held.bytes() * rules_.ports >= rules_.frame_bytes;
  const bool common = holds_only_common(sender);
  if (next) {
    const bool same_id = next->id == held.latest().id;
    const bool may_begin = (common && (same_id || (whole && held.size() > 2))) ||
                           (held.size() > 1 && holds_opening(sender) && (whole || same_id));
    return may_begin && std::ranges::all_of(held.fragments(), [&](const Fragment& packet) {
             return precedes(place_of(packet), *next);
           });
  }
  return held.size() > 2 || (whole && common) ||
         (holds_opening(sender) && (whole || held.size() > 1));
}

void LateCopyFilter::accept_replay(Sender& sender) {
  sender.replays |= !holds_only_common(sender);
  const HeldPackets held = std::exchange(sender.suspects, HeldPackets(rules_.carried_fields()));
  const std::vector<std::uint64_t> hashes = std::exchange(sender.hashes, {});
  held_bytes_ -= held.bytes();
  const std::vector<Fragment> packets = held.fragments();
  for (std::size_t i = 0; i < packets.size(); ++i) {
    const auto seen = seen_.find(identity_of(packets[i], hashes[i]));
    common_from_next_run_.insert(hashes[i]);
    if (seen != seen_.end() && seen->second.run == run_) {
      drop(packets[i], &PacketCounts::duplicate);
    } else if (!pass(sender, packets[i], hashes[i], false, Lifetime::call)) {
      drop(packets[i], &PacketCounts::late);
    }
  }
}

void LateCopyFilter::decide(Sender& sender, std::optional<Place> next) {
  if (sender.suspects.size() == 0) return;
  const std::vector<Fragment> packets = sender.suspects.fragments();
  const auto in_turn = [&](const Fragment& packet) {
    const Place place = place_of(packet);
    return (sender.latest ? precedes(*sender.latest, place) : sender.opening == place) &&
           (!next || precedes(place, *next));
  };
  // A few copies among much new data are more likely to stand in for lost packets.
  const bool own =
      sender.latest ? packets.size() > sender.new_packets && std::ranges::all_of(packets, in_turn)
                    : begin_the_run(sender, next);
  if (own) return accept_replay(sender);
  for (std::size_t i = 0; i < packets.size(); ++i) {
    // If it was the sender's data after all, that costs a frame only once.
    if (in_turn(packets[i])) common_from_next_run_.insert(sender.hashes[i]);
    drop(packets[i], &PacketCounts::late);
  }
  held_bytes_ -= sender.suspects.bytes();
  sender.suspects = HeldPackets(rules_.carried_fields());
  sender.hashes.clear();
}

void LateCopyFilter::advance(Time time) {
  if (held_bytes_ == 0) return;
  const bool are_all =
      frames_ != 0 && (passed_bytes_ + held_bytes_) / rules_.frame_bytes >= frames_;
  for (auto& [origin, sender] : senders_) {
    if (sender.suspects.size() == 0) continue;
    // Open frames must get their packets before they time out.
    Duration wait = span_ ? rules_.timeout / 2 : rules_.timeout;
    if (are_all && !data_varies_) wait = std::min(wait, kUsualGrace.reordered);
    if (time >= sender.suspects.latest().time + wait) decide(sender, std::nullopt);
  }
}

void LateCopyFilter::drop(const Fragment& packet, std::uint64_t PacketCounts::* count) {
  if (packet.port >= dropped_.size()) dropped_.resize(packet.port + 1U);
  dropped_[packet.port].*count += packet.packets;
}

}  // namespace headrace
