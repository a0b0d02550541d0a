#include "layout/parser.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace headrace {

Verdict Parser::filter(const Datagram& datagram, bool coded) {
  Verdict verdict = Verdict::fragment;
  for (const LayoutSpec::Accept& rule : spec_.accept) {
    const Field& field = spec_.fields[rule.field];
    if (coded != (field.is_coded() && rule.field >= LayoutSpec::kBuiltIn)) continue;
    std::uint64_t& value = reading_.values[rule.field];
    if (field.end() > datagram.head.size()) {
      verdict = Verdict::too_short;
      continue;
    }
    if (!field.is_coded()) value = field.read(datagram.head);
    if (std::ranges::find(rule.values, value) == rule.values.end()) {
      refused_by_ = &rule;
      return Verdict::filtered;
    }
  }
  return verdict;
}

Verdict Parser::find_payload(const Datagram& datagram) {
  if (format_) return format_->follow(reading_);
  reading_.payload_at = spec_.payload_at.evaluate(reading_.values);
  const Wide available = Wide{datagram.size} - spec_.trailer - reading_.payload_at;
  reading_.payload_size =
      spec_.payload_size ? spec_.payload_size->evaluate(reading_.values) : available;
  return Verdict::fragment;
}

Verdict Parser::read(const Datagram& datagram) {
  FieldValues& values = reading_.values;
  values[LayoutSpec::kLength] = datagram.size;
  values[LayoutSpec::kPort] = datagram.port;
  reading_.payload_at = -1;
  reading_.why = nullptr;
  refused_by_ = nullptr;
  // Filtering comes first: other traffic may be shorter than this format's header.
  Verdict verdict = filter(datagram, false);
  if (verdict == Verdict::fragment && format_) {
    verdict = format_->read(datagram, reading_);
    if (verdict == Verdict::fragment) verdict = filter(datagram, true);
  }
  if (verdict != Verdict::fragment) return verdict;
  if (datagram.head.size() < layout_.header_bytes()) {
    reading_.payload_at = -1;
    return Verdict::too_short;
  }
  for (const std::size_t field : layout_.fields_in_use()) {
    values[field] = spec_.fields[field].read(datagram.head);
    if (values[field] < spec_.fields[field].lowest())
      return reading_.because(Verdict::failed_check, "a field declared with `skips_zero` is 0");
  }
  if (verdict = find_payload(datagram); verdict != Verdict::fragment) return verdict;
  if (reading_.payload_at < datagram.body_at || reading_.payload_size <= 0 ||
      reading_.payload_at + reading_.payload_size + spec_.trailer > datagram.size) {
    return Verdict::too_short;
  }

  position_ = spec_.position.evaluate(values);
  if (spec_.counts != Numbering::Counts::frames) return Verdict::fragment;
  Wide reach = reading_.segments.empty() ? reading_.payload_size : 0;
  for (const auto& [size, position] : reading_.segments)
    reach = std::max(reach, Wide{position} + size);
  return position_ >= 0 && position_ + reach <= layout_.frame_bytes() ? Verdict::fragment
                                                                      : Verdict::outside_frame;
}

Verdict Parser::parse(const Datagram& datagram, std::vector<Fragment>& fragments) {
  const Verdict verdict = read(datagram);
  if (verdict != Verdict::fragment && verdict != Verdict::no_frame) return verdict;
  Fragment& whole = fragments.emplace_back();
  whole.id = static_cast<std::uint64_t>(spec_.id.evaluate(reading_.values));
  whole.time = datagram.time;
  if (verdict == Verdict::no_frame) return verdict;
  whole.data = datagram.body + (reading_.payload_at - datagram.body_at);
  whole.epoch = spec_.epoch_field ? reading_.values[*spec_.epoch_field] : 0;
  whole.position = static_cast<std::uint32_t>(position_);
  whole.size = static_cast<std::uint16_t>(reading_.payload_size);
  whole.residence = datagram.residence;
  if (reading_.segments.empty()) return verdict;

  Fragment part = whole;
  fragments.pop_back();
  for (const auto& [size, position] : reading_.segments) {
    part.position = static_cast<std::uint32_t>(position_ + position);
    part.size = static_cast<std::uint16_t>(size);
    fragments.push_back(part);
    part.data += size;
    part.packets = 0;
  }
  return verdict;
}

std::string Parser::explain(Verdict verdict) const {
  const std::string subject =
      fmt::format("a datagram of {} bytes", reading_.values[LayoutSpec::kLength]);
  if (refused_by_ != nullptr) {
    return fmt::format("{} has `{}` = {}, but layout.accept wants {}", subject,
                       spec_.fields[refused_by_->field].name, reading_.values[refused_by_->field],
                       fmt::join(refused_by_->values, " or "));
  }
  if (reading_.why != nullptr) {
    const auto [first, second, third] = reading_.numbers;
    return fmt::format("{} {}: {}", subject,
                       verdict <= Verdict::no_frame ? "is passed over" : "does not fit the layout",
                       fmt::format(fmt::runtime(reading_.why), first, second, third));
  }
  if (verdict == Verdict::outside_frame) {
    return fmt::format(
        "{} puts {} bytes at position {}, outside a frame of {} bytes; check "
        "frame.shape, frame.dtype, layout.position and the fields' byte order",
        subject, reading_.payload_size, position_, layout_.frame_bytes());
  }
  if (verdict != Verdict::too_short) return {};
  if (reading_.payload_at < 0) {
    return fmt::format(
        "{} is too short for the header that the layout reads; if it is other "
        "traffic, leave it out with layout.accept",
        subject);
  }
  return fmt::format(
      "{} is too short: layout.payload needs {}", subject,
      reading_.payload_at + std::max<Wide>(reading_.payload_size, 1) + spec_.trailer);
}

}  // namespace headrace
