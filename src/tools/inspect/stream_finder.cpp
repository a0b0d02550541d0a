#include "tools/inspect/stream_finder.hpp"

#include <fmt/ranges.h>

#include <numeric>
#include <set>

#include "tools/inspect/doubts.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxKept = 100'000;
constexpr std::size_t kMaxKeptBytes = std::size_t{256} << 20U;
constexpr std::size_t kMaxStreams = 8;
constexpr std::size_t kMinForUnknown = 4;

bool passes(const Channel& channel, const PacketFilter& filter) {
  if (channel.ether_type != filter.ether_type) return false;
  if (!filter.vlans.empty() && channel.vlans != filter.vlans) return false;
  return channel.ether_type || (std::ranges::count(filter.ports, channel.to.port()) > 0 &&
                                HostSet(filter.from).admits(channel.from.host_bytes()) &&
                                HostSet(filter.groups).admits(channel.to.host_bytes()));
}

/// Whether several channels make better sense together than the busiest does alone. Separate
/// instruments collide, or leave each other's frames half empty.
bool belong_together(const Choice& joint, const Choice& alone) {
  // Without a counter, any packets at all would seem to belong together.
  if (!joint.holds() || !joint.guess.has_counter) return false;
  if (!alone.guess.preset.empty() && joint.guess.preset != alone.guess.preset) return false;
  if (alone.guess.is_known_format && !joint.guess.is_known_format) return false;
  return !alone.holds() || !alone.guess.has_counter ||
         (joint.merit > 0.85 * alone.merit && joint.outcome.filled > 0.75 * alone.outcome.filled);
}

/// Whether two streams of unknown format have the same ids on different ports, as the parts of one
/// frame do.
bool may_share_frames(const Stream& one, const Stream& other) {
  const auto unknown = [](const Stream& stream) {
    return stream.guess.preset.empty() && !stream.guess.is_known_format && stream.guess.has_counter;
  };
  if (!unknown(one) || !unknown(other) ||
      std::ranges::includes(one.filter.ports, other.filter.ports)) {
    return false;
  }
  const std::set<std::uint64_t>& ids = one.outcome.first_ids;
  const std::set<std::uint64_t>& others = other.outcome.first_ids;
  const auto shared = static_cast<std::size_t>(
      std::ranges::count_if(ids, [&](std::uint64_t id) { return others.contains(id); }));
  return shared > 1 && fraction(shared, std::max(ids.size(), others.size())) > 0.75;
}

/// A suggestion for some of a stream's ports would pass parts of frames off as whole ones.
void doubt_split_streams(std::vector<Stream>& streams) {
  for (Stream& stream : streams) {
    std::set<std::uint16_t> ports;
    for (const Stream& other : streams) {
      if (may_share_frames(stream, other))
        ports.insert(other.filter.ports.begin(), other.filter.ports.end());
    }
    if (ports.empty()) continue;
    stream.doubts.push_back(fmt::format(
        "the same ids also go to port {}, but no layout joins the ports; if they are separate "
        "streams, choose one with --port",
        fmt::join(ports, ", ")));
  }
}

}  // namespace

std::size_t StreamFinder::index_of(const Channel& channel) {
  const std::string name =
      fmt::format("{} {}", channel.vlans,
                  channel.ether_type ? std::to_string(*channel.ether_type)
                                     : channel.from.text() + channel.to.text());
  const auto [known, fresh] = by_name_.try_emplace(name, channels_.size());
  if (fresh) channels_.push_back({channel});
  return known->second;
}

void StreamFinder::add(std::size_t channel, const Datagram& datagram) {
  ChannelState& known = channels_[channel];
  known.bytes += datagram.size;
  if (decided_) {
    if (known.stream) found_[*known.stream].trial->add(Sample(datagram));
    return;
  }
  known.bytes_by_size.add(datagram.size, datagram.size);
  kept_.emplace_back(channel, Sample(datagram));
  kept_bytes_ += datagram.size;
  if (kept_.size() < kMaxKept && kept_bytes_ < kMaxKeptBytes) return;
  decide();
  for (Found& found : found_) {
    found.trial = std::make_unique<Trial>(found.choice.guess);
    for (const Sample* sample : samples_of(found.members)) found.trial->add(*sample);
  }
  kept_ = {};
}

Samples StreamFinder::samples_of(const Members& members) const {
  std::vector<bool> is_member(channels_.size());
  for (const std::size_t index : members) is_member[index] = true;
  Samples samples;
  for (const auto& [channel, sample] : kept_) {
    if (is_member[channel]) samples.push_back(&sample);
  }
  return samples;
}

std::vector<Address> StreamFinder::destinations_of(const Members& members) const {
  std::map<std::pair<std::vector<std::byte>, std::uint16_t>, Address> sorted;
  for (const std::size_t index : members) {
    const Channel& channel = channels_[index].channel;
    if (channel.ether_type) continue;
    const Bytes host = channel.to.host_bytes();
    sorted.try_emplace({{host.begin(), host.end()}, channel.to.port()}, channel.to);
  }
  std::vector<Address> destinations;
  destinations.reserve(sorted.size());
  for (const auto& [key, address] : sorted) destinations.push_back(address);
  return destinations;
}

/// One stream may have several senders, groups and ports. It is looked for among the channels with
/// the busiest one's packet size: first all of them, then those that have more in common with it.
std::vector<StreamFinder::Members> StreamFinder::possible_streams(const Members& waiting) const {
  const ChannelState& busiest = channels_[waiting.front()];
  const Channel& first = busiest.channel;
  std::array<Members, 4> sets;
  for (const std::size_t index : waiting) {
    const Channel& other = channels_[index].channel;
    if (other.ether_type != first.ether_type ||
        channels_[index].bytes_by_size.mode() != busiest.bytes_by_size.mode()) {
      continue;
    }
    sets[0].push_back(index);
    if (other.ether_type) continue;
    if (other.from.same_host(first.from)) sets[1].push_back(index);
    if (other.to.same_host(first.to)) sets[2].push_back(index);
    if (other.to.port() == first.to.port()) sets[3].push_back(index);
  }
  std::vector<Members> possible;
  for (const Members& set : sets) {
    const std::vector<Address> destinations = destinations_of(set);
    // Groups can share a receive thread, and other destinations cannot.
    const bool groups = std::ranges::all_of(destinations, &Address::is_multicast);
    if (set.size() > 1 && destinations.size() <= (groups ? kMaxListedAddresses : kMaxPorts) &&
        std::ranges::count(possible, set) == 0) {
      possible.push_back(set);
    }
  }
  std::ranges::stable_sort(possible, std::greater<>(), &Members::size);
  return possible;
}

std::optional<StreamFinder::Found> StreamFinder::find_stream(const Members& waiting) const {
  Members members{waiting.front()};
  const Samples samples = samples_of(members);
  auto choice = choose_layout(samples);
  if (!choice ||
      (choice->guess.preset.empty() && samples.size() < kMinForUnknown && !found_.empty())) {
    return std::nullopt;
  }
  for (const Members& set : possible_streams(waiting)) {
    auto joint = choose_layout(samples_of(set));
    if (!joint || !belong_together(*joint, *choice)) continue;
    members = set;
    choice = std::move(joint);
    break;
  }
  // The layout has to cope with whatever else the source's keys cannot keep out.
  const PacketFilter filter = filter_for(members);
  Members received = members;
  for (const std::size_t index : waiting) {
    if (passes(channels_[index].channel, filter) && std::ranges::count(members, index) == 0)
      received.push_back(index);
  }
  if (received.size() > members.size()) choice = choose_layout(samples_of(received));
  return choice ? std::optional(Found{received, *choice}) : std::nullopt;
}

void StreamFinder::decide() {
  decided_ = true;
  Members waiting(channels_.size());
  std::iota(waiting.begin(), waiting.end(), 0);
  std::ranges::stable_sort(waiting, std::greater<>(),
                           [&](std::size_t index) { return channels_[index].bytes; });
  for (std::size_t tries = 0; !waiting.empty() && tries < kMaxStreams; ++tries) {
    auto found = find_stream(waiting);
    waiting.erase(waiting.begin());
    if (!found) continue;
    for (const std::size_t index : found->members) channels_[index].stream = found_.size();
    std::erase_if(waiting, [&](std::size_t index) { return channels_[index].stream.has_value(); });
    found_.push_back(std::move(*found));
  }
}

PacketFilter StreamFinder::filter_for(const Members& members) const {
  const Channel& first = channels_[members.front()].channel;
  PacketFilter filter{.ether_type = first.ether_type};
  bool one_vlan = first.vlans.size() <= 2;
  std::vector<Address> senders;
  std::vector<Address> groups;
  const auto has = [](const std::vector<Address>& hosts, const Address& host) {
    return std::ranges::any_of(hosts, [&](const Address& known) { return known.same_host(host); });
  };
  for (const std::size_t index : members) {
    const Channel& own = channels_[index].channel;
    one_vlan &= own.vlans == first.vlans;
    if (own.ether_type) continue;
    if (std::ranges::count(filter.ports, own.to.port()) == 0) filter.ports.push_back(own.to.port());
    if (!has(senders, own.from)) senders.push_back(own.from);
    if (!has(groups, own.to)) groups.push_back(own.to.with_port(0));
  }
  if (!std::ranges::all_of(groups, &Address::is_multicast)) groups.clear();
  std::ranges::sort(filter.ports);
  const PacketFilter by_port = filter;
  for (std::size_t index = 0; index < channels_.size(); ++index) {
    const Channel& other = channels_[index].channel;
    if (!passes(other, by_port) || std::ranges::count(members, index) > 0) continue;
    if (!has(senders, other.from)) filter.from = senders;
    if (!has(groups, other.to)) filter.groups = groups;
    if (one_vlan && other.vlans != first.vlans) filter.vlans = first.vlans;
  }
  return filter;
}

std::vector<Stream> StreamFinder::finish() {
  if (!decided_) decide();
  std::vector<Stream> streams;
  for (auto& [members, choice, trial] : found_) {
    if (trial) {
      choice.outcome = trial->finish();
      // The running counter was followed only at the start, so it cannot rule out later losses.
      if (choice.counted_loss < 1.0 / 6) choice.counted_loss.reset();
      if (choice.holds())
        choice.doubts = doubts_about(choice.guess, choice.outcome, choice.counted_loss);
    }
    Stream& stream = streams.emplace_back(filter_for(members), destinations_of(members),
                                          choice.guess, choice.outcome, choice.doubts);
    for (const std::size_t index : members) stream.bytes += channels_[index].bytes;
  }
  doubt_split_streams(streams);
  return streams;
}

}  // namespace headrace::inspect
