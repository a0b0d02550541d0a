#include "layout/parser.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace headrace {

inline bool Parser::accepts(const LayoutSpec::Accept& rule) {
  if (std::ranges::find(rule.values, parsed_.values[rule.field]) != rule.values.end()) return true;
  refused_by_ = &rule;
  return false;
}

ParseResult Parser::filter(const Datagram& datagram, bool coded) {
  ParseResult result = ParseResult::fragment;
  for (const LayoutSpec::Accept& rule : spec_.accept) {
    const Field& field = spec_.fields[rule.field];
    if (field.in_record || coded != (field.is_coded() && rule.field >= LayoutSpec::kBuiltIn))
      continue;
    if (field.end() > datagram.head.size()) {
      result = ParseResult::too_short;
      continue;
    }
    if (!field.is_coded()) parsed_.values[rule.field] = field.read(datagram.head);
    if (!accepts(rule)) return ParseResult::filtered;
  }
  return result;
}

inline ParseResult Parser::read_fields(const Layout::FieldsInUse& in_use, Bytes bytes) {
  if (bytes.size() < in_use.bytes) {
    parsed_.payload_at = -1;
    return ParseResult::too_short;
  }
  for (const std::size_t field : in_use.fields) {
    parsed_.values[field] = spec_.fields[field].read(bytes);
    if (parsed_.values[field] < spec_.fields[field].lowest())
      return parsed_.because(ParseResult::failed_check, "a field declared with `skips_zero` is 0");
  }
  return ParseResult::fragment;
}

ParseResult Parser::read_declared_record(const Datagram& datagram,
                                         const LayoutSpec::Records& records,
                                         const Expression& payload_size) {
  // The reason is shown only if no earlier record was taken either.
  constexpr const char* kNoUsableRecord = "its records are empty, or layout.accept refuses them";
  FieldValues& values = parsed_.values;
  const bool is_first = parsed_.record_at == 0;
  const Wide at = is_first ? records.at.evaluate(values) : parsed_.record_at;
  const Wide end = Wide{datagram.size} - spec_.trailer;
  if (at < 0 || at >= end || end > datagram.head.size()) return ParseResult::too_short;
  const Bytes record =
      datagram.head.subspan(static_cast<std::size_t>(at), static_cast<std::size_t>(end - at));
  std::uint64_t& index = values[records.index_field];
  index = is_first ? 0 : index + 1;
  const ParseResult result = read_fields(layout_.in_record(), record);
  if (result == ParseResult::fragment) {
    parsed_.payload_at = at + spec_.payload_at.evaluate(values);
    parsed_.payload_size = payload_size.evaluate(values);
  }
  const Wide next = parsed_.payload_at + parsed_.payload_size;
  if (result != ParseResult::fragment || parsed_.payload_at < at || parsed_.payload_size < 0 ||
      next <= at || next > end) {
    // Ethernet pads a short frame with zeros.
    const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
    if (!is_first && std::ranges::all_of(record, is_zero))
      return parsed_.because(ParseResult::filtered, kNoUsableRecord);
    return parsed_.because(ParseResult::failed_check,
                           "its record {}, at byte {}, does not fit in the {} bytes that are left; "
                           "check layout.records and layout.payload",
                           index, static_cast<std::uint64_t>(at), record.size());
  }
  if (next < end) parsed_.next_record = static_cast<std::uint32_t>(next);
  for (const LayoutSpec::Accept& rule : spec_.accept) {
    if (spec_.fields[rule.field].in_record && !accepts(rule)) return ParseResult::filtered;
  }
  return parsed_.payload_size > 0 ? ParseResult::fragment
                                  : parsed_.because(ParseResult::filtered, kNoUsableRecord);
}

inline ParseResult Parser::find_payload(const Datagram& datagram) {
  if (format_) return format_->follow(parsed_);
  if (spec_.records && spec_.payload_size)
    return read_declared_record(datagram, *spec_.records, *spec_.payload_size);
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
  values[LayoutSpec::kSender] = datagram.flow.sender.host();
  values[LayoutSpec::kGroup] = datagram.flow.group;
  parsed_.valid_bytes.reset();
  parsed_.frame_length.reset();
  parsed_.record_at = std::exchange(parsed_.next_record, 0);
  parsed_.payload_at = -1;
  parsed_.why = nullptr;
  refused_by_ = nullptr;
  // Filtering comes first: other traffic may be shorter than this format's header.
  ParseResult result = filter(datagram, false);
  if (result == ParseResult::fragment && format_) {
    result = format_->read(datagram, parsed_);
    if (result == ParseResult::fragment) result = filter(datagram, true);
  }
  if (result == ParseResult::fragment) result = read_fields(layout_.in_header(), datagram.head);
  if (result == ParseResult::fragment) result = find_payload(datagram);
  if (result != ParseResult::fragment) return result;
  // A packet may have nothing but a marker.
  const Wide shortest = spec_.is_delimited() ? 0 : 1;
  if (parsed_.payload_at < datagram.body_at || parsed_.payload_size < shortest ||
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
  has_records_ = parsed_.next_record != 0 || spec_.records;
  if (has_records_) [[unlikely]]
    return parse_records(result, datagram, fragments);
  append(result, datagram, fragments, may_coalesce);
  return result;
}

// The datagram counts as its first accepted record does, or as filtered if it has none.
ParseResult Parser::parse_records(ParseResult result, const Datagram& datagram,
                                  std::vector<Fragment>& fragments) {
  const std::size_t first = fragments.size();
  const std::size_t limit = spec_.records ? LayoutSpec::kMaxRecords : spec_.code.max_records;
  record_fields_.clear();
  bool counted = false;
  for (std::size_t records = 1; result <= ParseResult::no_frame; ++records) {
    const std::size_t begin = fragments.size();
    append(result, datagram, fragments, false);
    for (Fragment& fragment : std::span(fragments).subspan(begin)) {
      if (counted) fragment.packets = 0;
      append_carried(record_fields_);
    }
    counted |= result == ParseResult::fragment;
    if (parsed_.next_record == 0) return counted ? ParseResult::fragment : result;
    result = records < limit
                 ? read(datagram)
                 : parsed_.because(ParseResult::failed_check, "it has more than {} records", limit);
  }
  parsed_.next_record = 0;
  fragments.resize(first);
  record_fields_.clear();
  return result;
}

inline Fragment& Parser::append_header(const Datagram& datagram,
                                       std::vector<Fragment>& fragments) const {
  Fragment& fragment = fragments.emplace_back();
  fragment.id = layout_.id_of(parsed_.values);
  fragment.time = datagram.time;
  fragment.sender = datagram.flow.sender;
  fragment.epoch = spec_.epoch_field ? parsed_.values[*spec_.epoch_field] : 0;
  return fragment;
}

void Parser::append(ParseResult result, const Datagram& datagram, std::vector<Fragment>& fragments,
                    bool may_coalesce) {
  if (result == ParseResult::fragment) {
    append_payload(datagram, fragments, may_coalesce);
    if (!parsed_.frame_length) return;
  }
  // A length that the frame cannot hold ends nothing, so the frame is not complete.
  const bool ends = result <= ParseResult::no_frame &&
                    parsed_.frame_length.value_or(UINT32_MAX) <= layout_.frame_bytes();
  if (!ends && !parsed_.valid_bytes && result != ParseResult::no_frame) return;
  // The format may have ended the reading before the declared fields, which the id may need.
  for (const std::size_t index : layout_.in_header().fields) {
    const Field& field = spec_.fields[index];
    if (field.end() <= datagram.head.size()) parsed_.values[index] = field.read(datagram.head);
  }
  Fragment& notice = append_header(datagram, fragments);
  notice.kind = ends                  ? Fragment::Kind::end
                : parsed_.valid_bytes ? Fragment::Kind::valid_bytes
                                      : Fragment::Kind::no_frame;
  notice.position = (ends ? parsed_.frame_length : parsed_.valid_bytes).value_or(0);
}

inline void Parser::append_payload(const Datagram& datagram, std::vector<Fragment>& fragments,
                                   bool may_coalesce) const {
  Fragment& whole = append_header(datagram, fragments);
  whole.kind = parsed_.provisional ? Fragment::Kind::provisional : Fragment::Kind::payload;
  whole.data = datagram.body + (parsed_.payload_at - datagram.body_at);
  whole.position = static_cast<std::uint32_t>(position_);
  whole.size = static_cast<std::uint16_t>(parsed_.payload_size);
  whole.residence = datagram.residence;
  whole.flagged = parsed_.flagged;
  if (parsed_.segments.empty()) return;

  if (may_coalesce && parsed_.tiles_across != 0) {
    const std::uint32_t first = parsed_.segments.front().position;
    whole.position += first;
    whole.displacement = first - parsed_.sent_at.value_or(first);
    whole.tiles_across = parsed_.tiles_across;
    whole.line_bytes = parsed_.line_bytes;
    return;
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
