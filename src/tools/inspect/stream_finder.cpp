#include "tools/inspect/stream_finder.hpp"

#include "presets/preset_table.hpp"
#include "tools/inspect/infer_layout.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "headrace/error.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxKept = 100'000;
constexpr std::size_t kMaxKeptWhole = 1000;
constexpr std::size_t kMaxStreams = 8;
constexpr std::size_t kMinForUnknown = 4;

std::optional<double> score_of(const Guess& guess, const Samples& samples) try {
  Trial trial(guess);
  for (const Sample* sample : samples) trial.add(*sample);
  return trial.finish().score;
} catch (const InputError&) {
  return std::nullopt;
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
    if (known.stream) trials_[*known.stream].second->add({datagram, false});
    return;
  }
  const bool first_of_its_size = known.bytes_by_size.weight(datagram.size) == 0;
  known.bytes_by_size.add(datagram.size, datagram.size);
  kept_.emplace_back(channel, Sample(datagram, first_of_its_size && kept_whole_++ < kMaxKeptWhole));
  if (kept_.size() == kMaxKept) decide();
}

std::optional<StreamFinder::Choice> StreamFinder::best_guess(const Members& members) const {
  Samples samples;
  for (const auto& [channel, sample] : kept_) {
    if (std::ranges::count(members, channel) > 0) samples.push_back(&sample);
  }
  if (const auto preset = recognise_preset(samples)) {
    if (const double score = score_of(*preset, samples).value_or(0); score > 0)
      return Choice{*preset, score};
  }
  if (samples.size() < kMinForUnknown && !trials_.empty()) return std::nullopt;
  std::optional<Choice> best;
  for (const Guess& guess : infer_layouts(samples)) {
    // Without a counter, any packets at all would seem to belong together.
    if (members.size() > 1 && !guess.has_counter) continue;
    const auto score = score_of(guess, samples);
    if (score && (!best || *score > best->score)) best = {guess, *score};
  }
  return best;
}

void StreamFinder::decide() {
  decided_ = true;
  Members waiting(channels_.size());
  std::iota(waiting.begin(), waiting.end(), 0);
  std::ranges::stable_sort(waiting, std::greater<>(),
                           [&](std::size_t index) { return channels_[index].bytes; });
  for (std::size_t tries = 0; !waiting.empty() && tries < kMaxStreams; ++tries) {
    Members members{waiting.front()};
    auto choice = best_guess(members);
    const ChannelState& busiest = channels_[waiting.front()];
    Members similar;
    std::uint64_t similar_bytes = 0;
    for (const std::size_t index : waiting) {
      const ChannelState& other = channels_[index];
      if (similar.size() == kMaxPorts || other.channel.ether_type != busiest.channel.ether_type ||
          other.bytes_by_size.mode() != busiest.bytes_by_size.mode()) {
        continue;
      }
      similar.push_back(index);
      similar_bytes += other.bytes;
    }
    // One stream may be spread over several ports, so channels with the same packet size are also
    // tried together. Two separate instruments would collide, and score much lower.
    const auto joint = similar.size() > 1 && choice ? best_guess(similar) : std::nullopt;
    if (joint && choice &&
        joint->score / static_cast<double>(similar_bytes) >
            0.9 * choice->score / static_cast<double>(busiest.bytes)) {
      members = similar;
      choice = joint;
    }
    std::erase_if(waiting,
                  [&](std::size_t index) { return std::ranges::count(members, index) > 0; });
    if (!choice) continue;
    for (const std::size_t index : members) channels_[index].stream = trials_.size();
    trials_.emplace_back(members, std::make_unique<Trial>(choice->guess));
  }
  for (const auto& [channel, sample] : std::exchange(kept_, {})) {
    if (const auto stream = channels_[channel].stream) trials_[*stream].second->add(sample);
  }
}

PacketFilter StreamFinder::filter_for(const Members& members) const {
  const Channel& first = channels_[members.front()].channel;
  PacketFilter filter{.ether_type = first.ether_type};
  bool one_sender = !first.ether_type;
  bool one_group = !first.ether_type && first.to.is_multicast();
  for (const std::size_t index : members) {
    const Channel& own = channels_[index].channel;
    if (!own.ether_type && std::ranges::count(filter.ports, own.to.port()) == 0)
      filter.ports.push_back(own.to.port());
    one_sender &= own.from.same_host(first.from);
    one_group &= own.to.same_host(first.to);
  }
  std::ranges::sort(filter.ports);
  for (std::size_t index = 0; index < channels_.size(); ++index) {
    const Channel& other = channels_[index].channel;
    const bool passes = other.ether_type == first.ether_type &&
                        (other.ether_type || std::ranges::count(filter.ports, other.to.port()) > 0);
    if (!passes || std::ranges::count(members, index) > 0) continue;
    if (one_sender && !other.from.same_host(first.from)) filter.from = first.from;
    if (one_group && !other.to.same_host(first.to)) filter.group = first.to;
    if (other.vlans != first.vlans && first.vlans.size() <= 2) filter.vlans = first.vlans;
  }
  return filter;
}

std::vector<Stream> StreamFinder::finish() {
  if (!decided_) decide();
  std::vector<Stream> streams;
  for (const auto& [members, trial] : trials_) {
    Stream& stream =
        streams.emplace_back(filter_for(members), channels_[members.front()].channel.to,
                             trial->guess(), trial->finish());
    for (const std::size_t index : members) stream.bytes += channels_[index].bytes;
  }
  return streams;
}

}  // namespace headrace::inspect
