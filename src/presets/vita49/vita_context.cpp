#include "presets/vita49/vita_context.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

namespace headrace::vita {
namespace {

constexpr std::size_t kMaxChanges = 16;
// A context that is further ahead of a packet than this is on another clock, or one that was reset.
constexpr std::uint64_t kMaxSecondsAhead = 2;

// A context packet's first word, CIF0, has a bit for each field that follows, from bit 30 down.
constexpr unsigned kFirstField = 30;
constexpr std::array<std::size_t, 16> kFieldWords{1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2};
constexpr unsigned kBandwidth = 29;
constexpr unsigned kRfReference = 27;
constexpr unsigned kRfOffset = 26;
constexpr unsigned kSampleRate = 21;
constexpr unsigned kPayloadFormat = 15;
// These bits announce CIF1, CIF2, CIF3 and CIF7, whose words come before the fields.
constexpr std::uint32_t kMoreIndicators = 0x8e;
constexpr std::uint32_t kHasAttributes = 0x80;
constexpr std::uint32_t kCurrentValue = 1U << 31U;
constexpr std::uint32_t kOtherAttributes = 0x7ff80000;
constexpr std::uint32_t kOneWordAttributes = 0x00180000;  // Probability and belief.

}  // namespace

std::uint64_t in_hertz(Wide steps) {
  return static_cast<std::uint64_t>((std::max<Wide>(steps, 0) + kStepsPerHertz / 2) /
                                    kStepsPerHertz);
}

std::uint64_t PayloadFormat::sample_bits() const {
  const bool spans_words = words >> 63U != 0;
  const bool repeats = (words >> 16U & 0xffffU) != 0;
  if (!is_known() || repeats || (!spans_words && !std::has_single_bit(field_bits()))) return 0;
  const std::uint64_t vector_size = (words & 0xffffU) + 1;
  return field_bits() * vector_size * (is_complex() ? 2 : 1);
}

bool Context::update(const Header& header, Bytes packet) {
  std::size_t at = header.bytes;
  if (packet.size() < at + 4) return false;
  const auto present = load_big<std::uint32_t>(&packet[at]);
  at += 4 * (1 + static_cast<std::size_t>(std::popcount(present & kMoreIndicators)));
  if (packet.size() < at) return false;
  // With CIF7, each field has several attributes, such as its mean, after its current value.
  const std::uint32_t attributes =
      (present & kHasAttributes) != 0 ? load_big<std::uint32_t>(&packet[at - 4]) : kCurrentValue;
  if ((attributes & kCurrentValue) == 0) {
    stated = 0;
    return true;
  }
  const std::size_t extra_words = std::popcount(attributes & kOneWordAttributes);
  const std::size_t copies = 1 + std::popcount(attributes & kOtherAttributes) - extra_words;

  Context updated = *this;
  for (unsigned bit = kFirstField; bit >= kPayloadFormat; --bit) {
    if ((present >> bit & 1U) == 0) continue;
    const std::size_t words = kFieldWords.at(kFirstField - bit);
    if (packet.size() < at + 4 * words) return false;
    const std::int64_t value = words == 2 ? load_big<std::int64_t>(&packet[at]) : 0;
    if (bit == kBandwidth) updated.bandwidth = value;
    if (bit == kRfReference) updated.rf_reference = value;
    if (bit == kRfOffset) updated.rf_offset = value;
    if (bit == kSampleRate) updated.sample_rate = std::max<std::int64_t>(value, 0);
    if (bit == kPayloadFormat) updated.format.words = static_cast<std::uint64_t>(value);
    at += 4 * (words * copies + extra_words);
  }
  *this = updated;
  stated = present;
  return true;
}

void Context::inherit(const Context& earlier) {
  const auto lacks = [&](unsigned bit) { return (stated >> bit & 1U) == 0; };
  if (lacks(kBandwidth)) bandwidth = earlier.bandwidth;
  if (lacks(kRfReference)) rf_reference = earlier.rf_reference;
  if (lacks(kRfOffset)) rf_offset = earlier.rf_offset;
  if (lacks(kSampleRate)) sample_rate = earlier.sample_rate;
  if (lacks(kPayloadFormat)) format = earlier.format;
}

bool Context::has_values_of(const Context& other) const {
  const auto values = [](const Context& one) {
    return std::tie(one.bandwidth, one.rf_reference, one.rf_offset, one.sample_rate, one.format);
  };
  return values(*this) == values(other);
}

bool ContextHistory::Changes::can_time(const Header& header) const {
  return header.seconds && clock == header.fraction_kind &&
         in_order.back().stamp.first <= *header.seconds + kMaxSecondsAhead;
}

bool ContextHistory::Changes::insert(const Header& header, Bytes packet, bool& changed) {
  const Stamp stamp{header.seconds.value_or(0), header.fraction};
  auto later = std::ranges::upper_bound(in_order, stamp, {}, &Change::stamp);
  const Context before = (later == in_order.begin() ? *later : later[-1]).context;
  Context context = before;
  if (!context.update(header, packet)) return false;
  if (stamp < in_effect) {
    if (!after_restart) after_restart = {stamp, before};
    after_restart->context.update(header, packet);
  }
  changed = after_restart || !context.has_values_of(before);
  if (context.has_values_of(before)) return true;
  for (later = in_order.insert(later, {stamp, context}) + 1; later != in_order.end(); ++later)
    later->context.inherit(later[-1].context);
  if (in_order.size() > kMaxChanges) in_order.erase(in_order.begin());
  return true;
}

bool ContextHistory::add(const Header& header, Bytes packet) {
  const std::scoped_lock lock(mutex_);
  const Stamp stamp{header.seconds.value_or(0), header.fraction};
  const auto known = streams_.find(header.stream_id);
  bool changed = true;
  if (known == streams_.end() || !known->second.can_time(header)) {
    Context context = known != streams_.end() ? known->second.in_order.back().context : Context();
    if (!context.update(header, packet)) return false;
    if (known == streams_.end() && streams_.size() == kMaxStreams) return true;
    streams_[header.stream_id] = {
        header.seconds ? std::optional(header.fraction_kind) : std::nullopt, {{stamp, context}}};
  } else if (!known->second.insert(header, packet, changed)) {
    return false;
  }
  if (changed) ++version_;
  return true;
}

Context ContextHistory::at(std::uint32_t stream_id, const Header& data, Span& span) {
  const std::scoped_lock lock(mutex_);
  // Data without a stream id is the only stream of its radio.
  const auto known =
      !data.has_stream_id() && streams_.size() == 1 ? streams_.begin() : streams_.find(stream_id);
  if (known == streams_.end()) return {};
  auto& [clock, changes, in_effect, after_restart] = known->second;
  if (!known->second.can_time(data)) return changes.back().context;
  const Stamp stamp{data.seconds.value_or(0), data.fraction};
  if (const auto first = std::exchange(after_restart, std::nullopt); first && stamp < in_effect) {
    changes = {*first};
    in_effect = first->stamp;
  }
  // The oldest context also stands for all that came before it.
  const auto later =
      std::ranges::upper_bound(changes.begin() + 1, changes.end(), stamp, {}, &Change::stamp);
  const Change& current = later[-1];
  in_effect = std::max(in_effect, current.stamp);
  if (later != changes.end() && later->stamp.first == stamp.first)
    span.end = std::min(span.end, later->stamp.second);
  if (later - 1 != changes.begin() && current.stamp.first == stamp.first)
    span.first = std::max(span.first, current.stamp.second);
  return current.context;
}

}  // namespace headrace::vita
