#include "layout/header_writer.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "layout/parser.hpp"

namespace headrace {
namespace {

// A position in smaller steps than this is an offset, not a packet number.
constexpr std::uint32_t kMinNumberedPayload = 32;
constexpr std::uint32_t kMaxPieces = 1U << 22U;

std::optional<std::uint64_t> accepted(const LayoutSpec& spec, std::size_t field) {
  const auto rule = std::ranges::find(spec.accept, field, &LayoutSpec::Accept::field);
  return rule == spec.accept.end() ? std::nullopt : std::optional(rule->values.front());
}

Wide natural_payload(const Layout& layout) {
  const std::uint32_t frame = layout.frame_bytes();
  const std::uint32_t size = std::min(frame, kDefaultPayload);
  if (layout.numbering().counts != Numbering::Counts::frames) return even_share(frame, size);
  const Wide stride = layout.spec().position.range().stride;
  if (stride == 0) return frame;
  if (stride >= kMinNumberedPayload) return std::min<Wide>(stride, frame);
  return std::max(stride, size / stride * stride);
}

/// The lowest value of an offset that leaves room for fields up to `end`, if it can vary.
Wide first_after(const Expression& offset, Wide end) {
  const auto [lowest, highest, stride] = offset.range();
  if (offset.is_constant() || lowest >= end) return lowest;
  return lowest + floor_divide(end - lowest + stride - 1, stride) * stride;
}

/// A value of a field that marks a packet as the first or last of its frame only if it is. One
/// field may have markers for both.
std::uint64_t marker_for(const LayoutSpec& spec, std::size_t field, bool is_first, bool is_last) {
  const auto says = [&](const std::optional<Boundary>& boundary, std::uint64_t value, bool wanted) {
    return !boundary || boundary->field != field ||
           (std::ranges::count(boundary->values, value) > 0) == wanted;
  };
  const auto fits = [&](std::uint64_t value) {
    return says(spec.starts_frame, value, is_first) && says(spec.ends_frame, value, is_last);
  };
  for (const LayoutSpec::Accept& rule : spec.accept) {
    const auto found = std::ranges::find_if(rule.values, fits);
    if (rule.field == field && found != rule.values.end()) return *found;
  }
  std::size_t markers = 0;
  for (const auto* boundary : {&spec.starts_frame, &spec.ends_frame}) {
    if (!*boundary) continue;
    const std::vector<std::uint64_t>& values = (*boundary)->values;
    const auto found = std::ranges::find_if(values, fits);
    if ((*boundary)->field == field && found != values.end()) return *found;
    markers += values.size();
  }
  std::uint64_t value = spec.fields[field].lowest();
  while (!fits(value) && markers-- > 0) ++value;
  return value;
}

/// Whether it multiplies two fields: each then changes it by more if the other is not 0.
bool has_product(const Expression& expression) {
  constexpr std::uint64_t kProbe = 0xff;
  const FieldSet fields = expression.fields();
  const auto with = [&](std::initializer_list<std::size_t> raised) {
    FieldValues values{};
    for (const std::size_t field : raised) values[field] = kProbe;
    return expression.evaluate(values);
  };
  for (std::size_t one = 0; one < kMaxFields; ++one) {
    for (std::size_t other = 0; fields[one] && other < one; ++other) {
      if (fields[other] && with({one, other}) + with({}) - with({one}) - with({other}) >= kProbe)
        return true;
    }
  }
  return false;
}

/// A sender whose built-in field has this value.
SenderId sender_numbered(std::uint64_t number) {
  if (number == 0) return {};
  std::array<std::byte, 8> host{};
  store_big(host.data(), number);
  return {Bytes(host).last(number > UINT32_MAX ? 6 : 4), 0};
}

}  // namespace

HeaderWriter::HeaderWriter(Layout layout, std::uint32_t payload_bytes)
    : layout_(std::move(layout)), format_(layout_.make_format()) {
  choose_fields();
  choose_sizes(payload_bytes);
  for (std::uint32_t at = 0; at < layout_.frame_bytes(); at += payload_bytes_)
    pieces_.push_back({at, std::min(payload_bytes_, layout_.frame_bytes() - at)});
  if (end_packet_bytes_ != 0) pieces_.push_back({layout_.frame_bytes(), 0});
  choose_flows();
  run_bytes_ = payload_bytes_;
  if (layout_.spec().code.scatters) find_runs();
  check_round_trip();
}

void HeaderWriter::choose_fields() {
  const LayoutSpec& spec = layout_.spec();
  FieldSet written;
  for (const std::size_t index : layout_.in_header().fields) written.set(index);
  for (const std::size_t index : layout_.in_record().fields) written.set(index);
  for (const LayoutSpec::Accept& rule : spec.accept) written.set(rule.field);
  for (const bool in_record : {false, true}) {
    if (in_record && spec.records) {
      record_at_ = static_cast<std::uint32_t>(
          std::clamp<Wide>(first_after(spec.records->at, written_bytes_), 0, kMaxDatagramBytes));
    }
    for (std::size_t index = 0; index < spec.fields.size(); ++index) {
      Field field = spec.fields[index];
      if (!written[index] || field.is_coded() || field.in_record != in_record) continue;
      field.at += record_at_;
      written_bytes_ = std::max(written_bytes_, field.end());
      written_fields_.emplace_back(index, std::move(field));
    }
  }
}

void HeaderWriter::choose_sizes(std::uint32_t payload_bytes) {
  const LayoutSpec& spec = layout_.spec();
  Wide header = record_at_ + first_after(spec.payload_at, Wide{written_bytes_} - record_at_);
  const auto length = accepted(spec, LayoutSpec::kLength);
  Wide payload = payload_bytes;
  if (format_) {
    payload = std::min(format_->choose_payload(payload_bytes), layout_.frame_bytes());
    header = format_->header_bytes(static_cast<std::uint32_t>(payload));
    written_bytes_ = std::max(written_bytes_, static_cast<std::uint32_t>(header));
    end_packet_bytes_ = format_->end_packet_bytes();
  } else if (payload == 0 && spec.payload_size && spec.payload_size->is_constant()) {
    payload = spec.payload_size->range().lowest;
  } else if (payload == 0) {
    payload = length ? *length - header - spec.trailer : natural_payload(layout_);
  }
  const Wide trailer = length ? *length - header - payload : spec.trailer;
  if (header < 0 || payload <= 0 || trailer < 0 || header + payload + trailer > kMaxDatagramBytes ||
      layout_.frame_bytes() / payload > kMaxPieces) {
    reject(
        "a header of {} bytes, a payload of {} and a trailer of {} make no usable datagram; "
        "check layout.payload and test_pattern.payload",
        header, payload, trailer);
  }
  const Numbering::Counts counts = layout_.numbering().counts;
  if ((counts == Numbering::Counts::packets || counts == Numbering::Counts::nothing) &&
      layout_.frame_bytes() % payload != 0) {
    reject("the test pattern needs a frame ({} bytes) to be a whole number of payloads ({} bytes)",
           layout_.frame_bytes(), payload);
  }
  header_bytes_ = static_cast<std::uint32_t>(header);
  payload_bytes_ = static_cast<std::uint32_t>(payload);
  trailer_bytes_ = static_cast<std::uint32_t>(trailer);
}

void HeaderWriter::choose_flows() {
  const LayoutSpec& spec = layout_.spec();
  const FieldSet placing = spec.position.fields();
  const bool differ =
      placing[LayoutSpec::kPort] || placing[LayoutSpec::kGroup] || placing[LayoutSpec::kSender];
  for (std::size_t piece = 0; piece < (differ ? pieces_.size() : 1); ++piece) {
    FieldValues values = solve(0, piece);
    for (const LayoutSpec::Accept& rule : spec.accept) {
      if (rule.field >= LayoutSpec::kBuiltIn) continue;
      for (const std::uint64_t value : rule.values) {
        values[rule.field] = value;
        if (!placing[rule.field] || spec.position.evaluate(values) == pieces_[piece].position)
          break;
      }
    }
    flows_.push_back({sender_numbered(values[LayoutSpec::kSender]),
                      static_cast<std::uint32_t>(values[LayoutSpec::kGroup]),
                      static_cast<std::uint16_t>(values[LayoutSpec::kPort])});
  }
}

bool HeaderWriter::may_go_to(std::size_t piece, std::uint16_t port, std::uint32_t group) const {
  FieldValues values = solve(0, piece);
  values[LayoutSpec::kPort] = port;
  values[LayoutSpec::kGroup] = group;
  const auto refuses = [&](const LayoutSpec::Accept& rule) {
    return (rule.field == LayoutSpec::kPort || rule.field == LayoutSpec::kGroup) &&
           std::ranges::count(rule.values, values[rule.field]) == 0;
  };
  return layout_.spec().position.evaluate(values) == pieces_[piece].position &&
         std::ranges::none_of(layout_.spec().accept, refuses);
}

std::uint64_t HeaderWriter::frame_id(std::uint64_t frame) const {
  const Numbering& numbering = layout_.numbering();
  if (numbering.counts != Numbering::Counts::frames) return frame;
  const auto first =
      static_cast<std::uint64_t>(std::max<Wide>(layout_.spec().id.range().lowest, 0));
  return first + frame * (numbering.step != 0 ? numbering.step : layout_.spec().step_to_send);
}

std::uint64_t HeaderWriter::packet_id(std::uint64_t frame, std::size_t piece) const {
  const Numbering& numbering = layout_.numbering();
  if (numbering.counts == Numbering::Counts::frames) return numbering.wrap(frame_id(frame));
  const std::uint64_t count = numbering.counts == Numbering::Counts::bytes
                                  ? frame * layout_.frame_bytes() + pieces_[piece].position
                                  : frame * pieces_.size() + piece;
  return numbering.wrap(numbering.origin.value_or(numbering.lowest) + count);
}

FieldValues HeaderWriter::solve(std::uint64_t frame, std::size_t piece) const {
  const LayoutSpec& spec = layout_.spec();
  FieldValues values{};
  const std::uint64_t id = packet_id(frame, piece);
  const bool negative = id > spec.id.range().highest;
  spec.id.solve(negative ? Wide{static_cast<std::int64_t>(id)} : Wide{id}, values);
  spec.position.solve(pieces_[piece].position, values);
  if (spec.records) spec.records->at.solve(record_at_, values);
  spec.payload_at.solve(header_bytes_ - record_at_, values);
  if (spec.payload_size) spec.payload_size->solve(pieces_[piece].size, values);
  if (spec.is_delimited()) mark_boundaries(values, frame, piece);
  return values;
}

void HeaderWriter::mark_boundaries(FieldValues& values, std::uint64_t frame,
                                   std::size_t piece) const {
  const LayoutSpec& spec = layout_.spec();
  const auto& start = spec.starts_frame;
  const auto& end = spec.ends_frame;
  if (end)
    values[end->field] = marker_for(spec, end->field, piece == 0, piece + 1 == pieces_.size());
  // A field that the packet counter is made of has its value already.
  if (!start || spec.id.fields()[start->field]) return;
  const Field& field = spec.fields[start->field];
  const Wide count = Wide{field.highest()} - field.lowest() + 1;
  std::uint64_t& value = values[start->field];
  if (start->test == Boundary::Test::equals) {
    value = marker_for(spec, start->field, piece == 0, piece + 1 == pieces_.size());
  } else if (start->test == Boundary::Test::falls) {
    value = field.lowest() + static_cast<std::uint64_t>(count * piece / pieces_.size());
  } else {
    value = field.lowest() + static_cast<std::uint64_t>(frame % count);
  }
}

void HeaderWriter::write(std::span<std::byte> packet, std::uint64_t frame, std::size_t piece,
                         std::uint64_t epoch) const {
  if (pieces_[piece].size == 0) {
    std::fill_n(packet.begin(), end_packet_bytes_, std::byte{});
    format_->write_end(packet, place_of(frame, piece));
    return write_accepted(packet, {});
  }
  const LayoutSpec& spec = layout_.spec();
  FieldValues values = solve(frame, piece);
  if (spec.epoch_field) values[*spec.epoch_field] = epoch;
  for (const LayoutSpec::Accept& rule : spec.accept) {
    if (std::ranges::find(rule.values, values[rule.field]) == rule.values.end()) {
      values[rule.field] = rule.values.front();
    }
  }
  for (const auto& [index, field] : written_fields_)
    field.write(packet, std::max(values[index], field.lowest()));
  if (!format_) return;
  const Format::Outgoing outgoing{place_of(frame, piece), packet.first(header_bytes_), values,
                                  payload_bytes_};
  format_->write(outgoing);
  format_->write_counters(outgoing.header, outgoing);
  write_accepted(packet, values);
}

// The pipeline file may accept only some value of a field that the format has just written.
void HeaderWriter::write_accepted(std::span<std::byte> packet, const FieldValues& values) const {
  for (const LayoutSpec::Accept& rule : layout_.spec().accept) {
    const Field& field = layout_.spec().fields[rule.field];
    if (field.is_coded() || field.end() > packet.size()) continue;
    const bool listed = std::ranges::count(rule.values, values[rule.field]) > 0;
    field.write(packet, listed ? values[rule.field] : rule.values.front());
  }
}

ParseResult HeaderWriter::read_back(Parser& parser, std::uint64_t frame, std::size_t piece,
                                    std::vector<std::byte>& buffer,
                                    std::vector<Fragment>& fragments) const {
  buffer.resize(std::max(longest_packet(), written_bytes_));
  std::fill_n(buffer.begin(), std::max(written_bytes_, end_packet_bytes_), std::byte{});
  write(buffer, frame, piece, 1);
  const Bytes packet(buffer.data(), packet_bytes(pieces_[piece]));
  return parser.parse({packet, {}, flow_of(piece)}, fragments);
}

/// Asks the parser where each payload goes. Unless that fills the frame exactly once, the payloads
/// are left whole, and the round trip reports the first that does not arrive so.
void HeaderWriter::find_runs() {
  Parser parser(layout_);
  std::vector<std::byte> buffer;
  std::vector<Fragment> fragments;
  for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
    if (read_back(parser, 0, piece, buffer, fragments) != ParseResult::fragment) return;
  }
  std::uint32_t run = payload_bytes_;
  std::uint64_t sent = 0;
  bool in_order = fragments.size() == pieces_.size();
  for (const Fragment& fragment : fragments) {
    run = std::gcd(run, std::gcd(fragment.position, std::uint32_t{fragment.size}));
    in_order &= fragment.position == sent;
    sent += fragment.size;
  }
  if (in_order || sent != layout_.frame_bytes() || sent / run > kMaxPieces) return;
  std::vector<std::uint32_t> positions;
  std::vector<bool> filled(sent / run);
  for (const Fragment& fragment : fragments) {
    for (std::uint32_t at = fragment.position; at < fragment.position + fragment.size; at += run) {
      if (filled[at / run]) return;
      filled[at / run] = true;
      positions.push_back(at);
    }
  }
  run_bytes_ = run;
  run_positions_ = std::move(positions);
}

void HeaderWriter::check_round_trip() const {
  const LayoutSpec& spec = layout_.spec();
  const bool numbered = layout_.numbering().counts != Numbering::Counts::nothing;
  const bool positioned = layout_.numbering().counts == Numbering::Counts::frames;
  std::vector<std::byte> buffer;
  Parser parser(layout_);
  std::vector<Fragment> fragments;
  FieldValues previous{};
  // A format that ends its frames follows them by a count of packets, which a leap could wrap.
  for (const std::uint64_t frame : {0U, 1U, spec.code.ends_frames ? 2U : 1000U}) {
    for (std::size_t index = 0; index < pieces_.size(); ++index) {
      const Piece& piece = pieces_[index];
      fragments.clear();
      const ParseResult result = read_back(parser, frame, index, buffer, fragments);
      const Fragment read = fragments.empty() ? Fragment() : fragments.front();
      const bool parsed =
          piece.size != 0 ? result == ParseResult::fragment : read.kind == Fragment::Kind::end;
      if (!parsed || (read.size != piece.size && run_positions_.empty()) ||
          (positioned && read.position != position_of(piece.position)) ||
          (numbered && read.id != packet_id(frame, index))) {
        reject(
            "cannot make packets for this layout: no header puts {} bytes at position {} of frame "
            "{}{}; {}",
            piece.size, piece.position, frame_id(frame),
            result == ParseResult::fragment ? "" : " (" + parser.explain(result) + ")", advice());
      }
      const auto check = [&](const std::optional<Boundary>& boundary, bool wanted) {
        if (!boundary) return;
        const std::size_t field = boundary->field;
        if (boundary->is_met(parser.values()[field], previous[field]) == wanted) return;
        reject(
            "cannot make packets for this layout: no values of `{}` mark frames of {} packet(s); "
            "change test_pattern.payload, or replay a capture",
            spec.fields[field].name, pieces_.size());
      };
      if (frame == 1) check(spec.starts_frame, index == 0);
      check(spec.ends_frame, index + 1 == pieces_.size());
      previous = parser.values();
    }
  }
}

std::string HeaderWriter::advice() const {
  const LayoutSpec& spec = layout_.spec();
  if (has_product(spec.id) || has_product(spec.position) || has_product(spec.payload_at) ||
      (spec.payload_size && has_product(*spec.payload_size))) {
    return "the test pattern cannot choose values for a product of fields, so replay a capture";
  }
  if (spec.records && (spec.id.fields() | spec.position.fields())[spec.records->index_field])
    return "the test pattern has one record in each packet, so `record` is always 0; replay a "
           "capture";
  return "set test_pattern.payload to the instrument's payload size, or replay a capture";
}

}  // namespace headrace
