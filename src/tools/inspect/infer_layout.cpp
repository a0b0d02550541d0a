#include "tools/inspect/infer_layout.hpp"

#include <numeric>
#include <set>
#include <unordered_map>

#include "tools/inspect/byte_count.hpp"
#include "tools/inspect/digits.hpp"
#include "tools/inspect/oran.hpp"
#include "tools/inspect/turns.hpp"
#include "tools/inspect/write_guess.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxAnalysed = 20000;
constexpr std::size_t kMinStretch = 8;
constexpr std::size_t kMaxPartsTried = 4;
/// Frames say more about a stream than a packet counter does, which nearly any header has.
constexpr double kSequencePreference = 0.8;
/// Payloads that are joined in order suffer more from a loss than those that say where they belong.
constexpr double kJoinedPreference = 0.9;
constexpr double kRtpPreference = 2;

Samples analysed(Samples samples, std::size_t most = kMaxAnalysed) {
  samples.resize(std::min(samples.size(), most));
  return samples;
}

/// Leaves out duplicates and the copies from a redundant path. An equal datagram that comes much
/// later in the same flow stays, since a counter may have wrapped.
Samples without_copies(const Samples& samples) {
  constexpr std::size_t kNear = 64;
  Samples originals;
  std::unordered_map<std::uint64_t, std::size_t> latest;
  for (const Sample* sample : samples) {
    const auto [known, fresh] = latest.try_emplace(sample->digest, originals.size());
    if (!fresh && (originals[known->second]->flow != sample->flow ||
                   originals.size() - known->second <= kNear)) {
      continue;
    }
    known->second = originals.size();
    originals.push_back(sample);
  }
  return originals;
}

/// If the capture holds a single frame, its frame counter never changes. The constant field that is
/// nearest to the position is then the best guess.
std::optional<Counter> nearest_constant(const Samples& samples, const Field& position) {
  std::optional<Counter> nearest;
  const auto distance = [&](const Field& field) {
    return std::abs(static_cast<int>(field.at + field.end()) -
                    static_cast<int>(position.at + position.end()));
  };
  for (Field field{"", 0, 2, position.order, 0, 16};
       field.end() <= std::min<std::size_t>(samples.front()->size, 64); field.at += 2) {
    const std::uint64_t value = field.read(samples.front()->head);
    if (overlap(field, position) || std::ranges::any_of(samples, [&](const Sample* sample) {
          return field.read(sample->head) != value;
        })) {
      continue;
    }
    if (!nearest || distance(field) <= distance(nearest->field))
      nearest = Counter{field, value, 1, 1};
  }
  return nearest;
}

/// Finds a position field that never resets, as in a capture of a single frame. It is either a
/// record number that starts at 0, or a byte offset.
std::optional<Counter> position_in_one_frame(const Selection& selection,
                                             const std::optional<Counter>& running) {
  constexpr std::uint64_t kMaxRecords = 8192;
  if (const auto& records = selection.records) {
    std::set<std::uint64_t> seen;
    for (const Sample* packet : selection.packets) {
      const std::uint64_t number = records->number.read(packet->head);
      if (number % records->count == 0 && number < kMaxRecords)
        seen.insert(number / records->count);
    }
    if (seen.size() == selection.packets.size())
      return Counter{records->number, 0, records->count, std::bit_ceil(*seen.rbegin() + 1), true};
  }
  const bool is_offset = running && running->lowest == 0 && running->step > 1 &&
                         running->count == selection.packets.size();
  return is_offset ? running : std::nullopt;
}

/// Lowers the preference for counters that may be a misreading of another field: those that rise
/// unevenly, those whose low bytes never change, and those so narrow that a restart looks like a
/// gap.
double trust_in(const Framing& framing) {
  const auto shifted = [](const Counter& axis) { return axis.step % 0x10000 == 0; };
  return (framing.frame.step % 256 == 0 ? 0.95 : 1) * (framing.frame.field.bits <= 8 ? 0.97 : 1) *
         (std::ranges::any_of(framing.axes, shifted) ? 0.95 : 1);
}

/// Collects proposals for one selection of packets.
class Proposals {
 public:
  Proposals(const Selection& selection, std::vector<Proposal>& list)
      : selection_(selection), list_(list) {}

  void add(const Framing& framing, double preference,
           const std::optional<PayloadBounds>& bounds = {}) {
    if (framing.axes.empty() ? selection_.last != 0
                             : counts_seconds(framing.frame.field, selection_.packets)) {
      return;
    }
    preference *= trust_in(framing);
    if (auto guess = write_guess(selection_, framing, bounds)) {
      const auto same = [&](const Proposal& other) { return other.guess.yaml() == guess->yaml(); };
      if (std::ranges::none_of(list_, same))
        list_.push_back({*guess, preference * (framing.axes.empty() ? kSequencePreference : 1)});
    }
  }

  /// Proposes what `packets` show. If they are those of one part, `part` is its field.
  void search(const Samples& packets, const std::optional<Counter>& part, double preference) {
    if (auto framing = find_framing(packets, part)) {
      const Counter position = framing->axes.front();
      const std::size_t whole = std::min(selection_.packets.size(), kMaxAnalysed);
      // The low byte of any counter looks like a position, so that takes more to believe.
      const bool whole_frames =
          position.read(*packets.front()) == position.lowest &&
          (position.read(*packets.back()) - position.lowest) / position.step + 1 == position.count;
      const bool cyclic =
          position.fills_field() && (!whole_frames || packets.size() < whole / 2 + 1 || part);
      const double trust = cyclic ? 0.75 : 1;
      // Seconds are no frames, and with only two ids there may not be a whole frame to see.
      const bool seconds = counts_seconds(framing->frame.field, selection_.packets);
      if (const auto number = record_number(); number && !part)
        add({framing->frame, {*number}}, preference * trust);
      add(with_part(*framing, part), preference * trust);
      if (seconds || framing->frame.count == 2)
        add(with_part({position, {}}, part), preference * (seconds ? 1 : 0.95));
    }
    // A few packets of any data have a byte that seems to count.
    if (packets.size() < 2 * kMinStretch && preference < 1 && !part) return;
    if (const auto running = find_running_counter(packets))
      add(with_part({*running, {}}, part), preference * (part ? 0.97 : 1));
  }

 private:
  /// The number of a packet's first record as a position, however few of its values occur.
  [[nodiscard]] std::optional<Counter> record_number() const {
    const auto& records = selection_.records;
    if (!records) return std::nullopt;
    std::set<std::uint64_t> seen;
    for (const Sample* packet : selection_.packets) seen.insert(records->number.read(packet->head));
    if (seen.size() > selection_.packets.size() * 2 / 3) return std::nullopt;
    return Counter{records->number, *seen.begin(), records->count,
                   (*seen.rbegin() - *seen.begin()) / records->count + 1, true};
  }

  /// A part is the outer axis, unless one sender goes through the parts for each position.
  [[nodiscard]] Framing with_part(Framing framing, const std::optional<Counter>& part) const {
    if (!part) return framing;
    const Samples& packets = selection_.packets;
    std::map<headrace::Flow, std::uint64_t> latest;
    std::size_t changes = 0;
    for (const Sample* packet : packets) {
      const std::uint64_t value = part->read(*packet);
      changes +=
          std::exchange(latest.try_emplace(packet->flow, value).first->second, value) != value;
    }
    const bool inner = fraction(changes, packets.size()) > 0.75;
    framing.axes.insert(inner ? framing.axes.end() : framing.axes.begin(), *part);
    return framing;
  }

  const Selection& selection_;
  std::vector<Proposal>& list_;
};

/// The built-in fields that may number the parts of a frame, since the packets differ in them.
std::vector<Counter> addresses_as_parts(const Samples& packets) {
  std::vector<Counter> parts;
  for (const std::string name : {"port", "group", "sender"}) {
    Counter part{Field::coded(name, 32)};
    std::set<std::uint64_t> seen;
    for (const Sample* packet : packets) seen.insert(part.read(*packet));
    if (seen.size() < 2) continue;
    part.lowest = *seen.begin();
    part.count = seen.size();
    part.step = 0;
    for (const std::uint64_t value : seen) part.step = std::gcd(part.step, value - part.lowest);
    const bool even = part.lowest + (part.count - 1) * part.step == *seen.rbegin();
    if (name == "port") {
      if (!even) part.uneven_ports.assign(seen.begin(), seen.end());
    } else {
      // Two hosts that are not neighbours are more likely two instruments.
      const bool related = name == "group" || part.count > 2 || part.step == 1;
      const bool is_ipv4 = packets.front()->flow.sender.host() <= UINT32_MAX;
      if (!even || !related || !is_ipv4) continue;
    }
    parts.push_back(part);
  }
  return parts;
}

/// Searches the start and the end of the packets, of which one is likely to be free of restarts.
void search_stretches(Proposals& proposals, const Samples& packets,
                      const std::optional<Counter>& part, double preference) {
  for (const std::size_t divisor : {2, 4, 8}) {
    const auto length = static_cast<std::ptrdiff_t>(packets.size() / divisor);
    if (packets.size() / divisor < kMinStretch) return;
    proposals.search({packets.begin(), packets.begin() + length}, part, preference);
    proposals.search({packets.end() - length, packets.end()}, part, preference);
  }
}

}  // namespace

LayoutSearch::LayoutSearch(const Samples& samples)
    : originals_(without_copies(samples)), rtp_(RtpStream::of(originals_)) {
  ValueCounts<std::uint32_t> bytes;
  for (const Sample* sample : originals_) bytes.add(sample->size, sample->size);
  full_ = bytes.mode();
  if (full_ == 0) return;
  for (const auto& [size, weight] : bytes.all()) {
    if (size > 0 && size < full_) last_sizes_.push_back(size);
  }
  std::ranges::stable_sort(last_sizes_, std::greater<>(),
                           [&](std::uint32_t size) { return bytes.weight(size) / size; });
  last_sizes_.resize(std::min<std::size_t>(last_sizes_.size(), 3));
  last_sizes_.insert(last_sizes_.begin(), 0);
}

std::optional<Guess> LayoutSearch::recognised() const {
  if (full_ == 0) return std::nullopt;
  if (rtp_) return guess_audio(*rtp_);
  if (auto guess = guess_oran(originals_)) return guess;
  return guess_velodyne({originals_, full_, 0});
}

std::optional<Guess> LayoutSearch::by_angle() const {
  return full_ == 0 ? std::nullopt : guess_turns({originals_, full_, 0});
}

std::vector<Proposal> LayoutSearch::simple() const {
  constexpr std::size_t kMaxCounted = 2000;
  std::vector<Proposal> list;
  if (full_ == 0) return list;
  if (auto guess =
          rtp_ ? guess_marked_frames(*rtp_) : guess_byte_stream(analysed(originals_, kMaxCounted)))
    list.push_back({*guess, kJoinedPreference});
  for (const std::uint32_t last : last_sizes_) {
    const Selection selection(originals_, full_, last);
    const Samples packets = analysed(selection.packets);
    Proposals proposals(selection, list);
    // The bytes alone would mislead: silence looks like a header, and the timestamp like an offset.
    if (rtp_ && rtp_->is_continuous() &&
        fraction(selection.packets.size(), rtp_->packets.size()) > 0.6) {
      const Counter sequence{{"", 2, 2, std::endian::big, 0, 16}, 0, 1, packets.size(), true};
      list.clear();
      proposals.add({sequence, {}}, kRtpPreference / kSequencePreference,
                    PayloadBounds{rtp_->header_bytes});
      if (!list.empty()) list.back().guess.summary = "RTP, " + list.back().guess.summary;
      return list;
    }
    const auto position =
        last == 0 ? position_in_one_frame(selection, find_running_counter(packets)) : std::nullopt;
    if (const auto frame = position ? nearest_constant(packets, position->field) : std::nullopt)
      proposals.add({*frame, {*position}}, 1);
    proposals.search(packets, {}, 1);
  }
  return list;
}

std::vector<Proposal> LayoutSearch::thorough() const {
  std::vector<Proposal> list;
  for (const std::uint32_t last : last_sizes_) {
    const Selection selection(originals_, full_, last);
    const Samples packets = analysed(selection.packets);
    Proposals proposals(selection, list);
    search_stretches(proposals, packets, {}, 0.99);
    std::vector<Counter> parts = find_parts(packets);
    // A part that spans a whole byte is more likely the low byte of the frame counter.
    std::erase_if(parts, [](const Counter& part) { return part.count * part.step == 256; });
    parts.resize(std::min(parts.size(), kMaxPartsTried));
    std::ranges::copy(addresses_as_parts(packets), std::back_inserter(parts));
    for (const Counter& part : parts) {
      Samples own = packets;
      std::erase_if(own, [&](const Sample* packet) { return part.read(*packet) != part.lowest; });
      // A part recurs all through the capture, which a frame counter's first value does not.
      const auto half = packets.begin() + std::ssize(packets) / 2;
      if (own.size() < kMinStretch / 2 ||
          std::find(half, packets.end(), own.back()) == packets.end())
        continue;
      // A field of the header says more than an address does.
      const double preference = part.field.is_coded() ? 0.97 : 0.985;
      proposals.search(own, part, preference);
      search_stretches(proposals, own, part, 0.99 * preference);
    }
  }
  return list;
}

std::vector<Proposal> LayoutSearch::sparse() const {
  std::vector<Proposal> list;
  if (full_ == 0) return list;
  const Selection selection(originals_, full_, 0);
  const auto framing = find_framing(analysed(selection.packets), {}, true);
  // The low bits of any counter look like a position, and a few frames may fit by chance.
  if (framing && !framing->axes.front().fills_field() && framing->frame.count >= kMinStretch)
    Proposals(selection, list).add(*framing, 1);
  return list;
}

std::optional<Guess> LayoutSearch::without_counter() const {
  if (full_ == 0) return std::nullopt;
  return write_arrival_guess({originals_, full_, 0});
}

std::optional<double> LayoutSearch::loss() const {
  if (full_ == 0) return std::nullopt;
  const Selection selection(originals_, full_, 0);
  const auto running = find_running_counter(analysed(selection.packets));
  return running ? counted_loss(*running, originals_) : std::nullopt;
}

}  // namespace headrace::inspect
