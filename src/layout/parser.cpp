#include "layout/parser.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace headrace {

ParseResult Parser::filter(const Datagram& datagram, bool coded) {
  ParseResult result = ParseResult::fragment;
  for (const LayoutSpec::Accept& rule : spec_.accept) {
    const Field& field = spec_.fields[rule.field];
    if (coded != (field.is_coded() && rule.field >= LayoutSpec::kBuiltIn)) continue;
    std::uint64_t& value = parsed_.values[rule.field];
    if (field.end() > datagram.head.size()) {
      result = ParseResult::too_short;
      continue;
    }
    if (!field.is_coded()) value = field.read(datagram.head);
    if (std::ranges::find(rule.values, value) == rule.values.end()) {
      refused_by_ = &rule;
      return ParseResult::filtered;
    }
  }
  return result;
}

ParseResult Parser::find_payload(const Datagram& datagram) {
  if (format_) return format_->follow(parsed_);
  parsed_.payload_at = spec_.payload_at.evaluate(parsed_.values);
  const Wide available = Wide{datagram.size} - spec_.trailer - parsed_.payload_at;
  parsed_.payload_size =
      spec_.payload_size ? spec_.payload_size->evaluate(parsed_.values) : available;
  return ParseResult::fragment;
}

ParseResult Parser::read(const Datagram& datagram) {
  FieldValues& values = parsed_.values;
  values[LayoutSpec::kLength] = datagram.size;
  values[LayoutSpec::kPort] = datagram.flow.port;
  parsed_.valid_bytes.reset();
  parsed_.payload_at = -1;
  parsed_.why = nullptr;
  refused_by_ = nullptr;
  // Filtering comes first: other traffic may be shorter than this format's header.
  ParseResult result = filter(datagram, false);
  if (result == ParseResult::fragment && format_) {
    result = format_->read(datagram, parsed_);
    if (result == ParseResult::fragment) result = filter(datagram, true);
  }
  if (result != ParseResult::fragment) return result;
  if (datagram.head.size() < layout_.header_bytes()) {
    parsed_.payload_at = -1;
    return ParseResult::too_short;
  }
  for (const std::size_t field : layout_.fields_in_use()) {
    values[field] = spec_.fields[field].read(datagram.head);
    if (values[field] < spec_.fields[field].lowest())
      return parsed_.because(ParseResult::failed_check, "a field declared with `skips_zero` is 0");
  }
  if (result = find_payload(datagram); result != ParseResult::fragment) return result;
  if (parsed_.payload_at < datagram.body_at || parsed_.payload_size <= 0 ||
      parsed_.payload_at + parsed_.payload_size + spec_.trailer > datagram.size) {
    return ParseResult::too_short;
  }

  position_ = spec_.position.evaluate(values);
  if (spec_.counts != Numbering::Counts::frames) return ParseResult::fragment;
  Wide extent = parsed_.segments.empty() ? parsed_.payload_size : 0;
  for (const auto& [size, position] : parsed_.segments)
    extent = std::max(extent, Wide{position} + size);
  return position_ >= 0 && position_ + extent <= layout_.frame_bytes() ? ParseResult::fragment
                                                                       : ParseResult::outside_frame;
}

ParseResult Parser::parse(const Datagram& datagram, std::vector<Fragment>& fragments,
                          bool may_coalesce) {
  const ParseResult result = read(datagram);
  const bool notice = result == ParseResult::no_frame || parsed_.valid_bytes;
  if (result != ParseResult::fragment && !notice) return result;
  if (result != ParseResult::fragment) {
    // The format may have ended the reading before the declared fields, which the id may need.
    for (const std::size_t index : layout_.fields_in_use()) {
      const Field& field = spec_.fields[index];
      if (field.end() <= datagram.head.size()) parsed_.values[index] = field.read(datagram.head);
    }
  }
  Fragment& whole = fragments.emplace_back();
  whole.id = layout_.id_of(parsed_.values);
  whole.time = datagram.time;
  whole.sender = datagram.flow.sender;
  whole.epoch = spec_.epoch_field ? parsed_.values[*spec_.epoch_field] : 0;
  if (result != ParseResult::fragment) {
    whole.kind = parsed_.valid_bytes ? Fragment::Kind::valid_bytes : Fragment::Kind::no_frame;
    whole.position = parsed_.valid_bytes.value_or(0);
    return result;
  }
  whole.kind = parsed_.provisional ? Fragment::Kind::provisional : Fragment::Kind::payload;
  whole.data = datagram.body + (parsed_.payload_at - datagram.body_at);
  whole.position = static_cast<std::uint32_t>(position_);
  whole.size = static_cast<std::uint16_t>(parsed_.payload_size);
  whole.residence = datagram.residence;
  whole.flagged = parsed_.flagged;
  if (parsed_.segments.empty()) return result;

  if (may_coalesce && parsed_.tiles_across != 0) {
    const std::uint32_t first = parsed_.segments.front().position;
    whole.position += first;
    whole.displacement = first - parsed_.sent_at.value_or(first);
    whole.tiles_across = parsed_.tiles_across;
    whole.line_bytes = parsed_.line_bytes;
    return result;
  }
  Fragment part = whole;
  fragments.pop_back();
  const std::byte* const start = part.data;
  for (const auto& [size, position] : parsed_.segments) {
    part.position = static_cast<std::uint32_t>(position_ + position);
    part.size = static_cast<std::uint16_t>(size);
    if (parsed_.sent_at)
      part.displacement =
          position - *parsed_.sent_at - static_cast<std::uint32_t>(part.data - start);
    fragments.push_back(part);
    part.data += size;
    part.packets = 0;
  }
  return result;
}

std::string Parser::explain(ParseResult result) const {
  const std::string subject =
      fmt::format("a datagram of {} bytes", parsed_.values[LayoutSpec::kLength]);
  if (refused_by_ != nullptr) {
    return fmt::format("{} has `{}` = {}, but layout.accept wants {}", subject,
                       spec_.fields[refused_by_->field].name, parsed_.values[refused_by_->field],
                       fmt::join(refused_by_->values, " or "));
  }
  if (parsed_.why != nullptr) {
    const auto [first, second, third] = parsed_.numbers;
    return fmt::format(
        "{} {}: {}", subject,
        result <= ParseResult::no_frame ? "is filtered out" : "does not fit the layout",
        fmt::format(fmt::runtime(parsed_.why), first, second, third));
  }
  if (result == ParseResult::outside_frame) {
    return fmt::format(
        "{} puts {} bytes at position {}, outside a frame of {} bytes; check "
        "frame.shape, frame.dtype, layout.position and the fields' byte order",
        subject, parsed_.payload_size, position_, layout_.frame_bytes());
  }
  if (result != ParseResult::too_short) return {};
  if (parsed_.payload_at < 0) {
    return fmt::format(
        "{} is too short for the header that the layout reads; if it is other "
        "traffic, leave it out with layout.accept",
        subject);
  }
  return fmt::format("{} is too short: layout.payload needs {}", subject,
                     parsed_.payload_at + std::max<Wide>(parsed_.payload_size, 1) + spec_.trailer);
}

}  // namespace headrace
