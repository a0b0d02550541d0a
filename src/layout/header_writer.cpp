#include "layout/header_writer.hpp"

#include <algorithm>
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

}  // namespace

HeaderWriter::HeaderWriter(Layout layout, std::uint32_t payload_bytes)
    : layout_(std::move(layout)), format_(layout_.make_format()) {
  const LayoutSpec& spec = layout_.spec();
  FieldSet written = spec.id.fields() | spec.position.fields() | spec.payload_at.fields();
  if (spec.payload_size) written |= spec.payload_size->fields();
  if (spec.epoch_field) written.set(*spec.epoch_field);
  for (const LayoutSpec::Accept& rule : spec.accept) written.set(rule.field);
  for (const std::size_t field : spec.keep) written.set(field);
  for (std::size_t field = LayoutSpec::kBuiltIn; field < spec.fields.size(); ++field) {
    if (!written[field] || spec.fields[field].is_coded()) continue;
    written_fields_.push_back(field);
    written_bytes_ = std::max(written_bytes_, spec.fields[field].end());
  }
  choose_sizes(payload_bytes);

  const bool by_port = spec.position.fields()[LayoutSpec::kPort];
  for (std::uint32_t at = 0; at < layout_.frame_bytes(); at += payload_bytes_) {
    pieces_.push_back({at, std::min(payload_bytes_, layout_.frame_bytes() - at), {}});
    if (by_port) {
      pieces_.back().port =
          static_cast<std::uint16_t>(solve(0, pieces_.size() - 1)[LayoutSpec::kPort]);
    }
  }
  check_round_trip();
}

void HeaderWriter::choose_sizes(std::uint32_t payload_bytes) {
  const LayoutSpec& spec = layout_.spec();
  Wide header = spec.payload_at.range().lowest;
  if (!spec.payload_at.is_constant() && header < written_bytes_) {
    const Wide stride = spec.payload_at.range().stride;
    header += floor_divide(written_bytes_ - header + stride - 1, stride) * stride;
  }
  const auto length = accepted(spec, LayoutSpec::kLength);
  Wide payload = payload_bytes;
  if (format_) {
    payload = std::min(format_->choose_payload(payload_bytes), layout_.frame_bytes());
    header = format_->header_bytes(static_cast<std::uint32_t>(payload));
    written_bytes_ = std::max(written_bytes_, static_cast<std::uint32_t>(header));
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
  if (layout_.numbering().counts != Numbering::Counts::frames &&
      layout_.frame_bytes() % payload != 0) {
    reject("the test pattern needs a frame ({} bytes) to be a whole number of payloads ({} bytes)",
           layout_.frame_bytes(), payload);
  }
  header_bytes_ = static_cast<std::uint32_t>(header);
  payload_bytes_ = static_cast<std::uint32_t>(payload);
  trailer_bytes_ = static_cast<std::uint32_t>(trailer);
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
  return numbering.wrap(numbering.origin.value_or(numbering.lowest) + frame * pieces_.size() +
                        piece);
}

FieldValues HeaderWriter::solve(std::uint64_t frame, std::size_t piece) const {
  const LayoutSpec& spec = layout_.spec();
  FieldValues values{};
  const std::uint64_t id = packet_id(frame, piece);
  const bool negative = id > spec.id.range().highest;
  spec.id.solve(negative ? Wide{static_cast<std::int64_t>(id)} : Wide{id}, values);
  spec.position.solve(pieces_[piece].position, values);
  spec.payload_at.solve(header_bytes_, values);
  if (spec.payload_size) spec.payload_size->solve(pieces_[piece].size, values);
  return values;
}

void HeaderWriter::write(std::span<std::byte> packet, std::uint64_t frame, std::size_t piece,
                         std::uint64_t epoch) const {
  const LayoutSpec& spec = layout_.spec();
  FieldValues values = solve(frame, piece);
  if (spec.epoch_field) values[*spec.epoch_field] = epoch;
  for (const LayoutSpec::Accept& rule : spec.accept) {
    if (std::ranges::find(rule.values, values[rule.field]) == rule.values.end()) {
      values[rule.field] = rule.values.front();
    }
  }
  for (const std::size_t field : written_fields_) {
    spec.fields[field].write(packet, std::max(values[field], spec.fields[field].lowest()));
  }
  if (!format_) return;
  format_->write({packet.first(header_bytes_), values, frame, pieces_[piece].position,
                  pieces_[piece].size, payload_bytes_});
  // The pipeline file may accept only some value of a field that the format has just written.
  for (const LayoutSpec::Accept& rule : spec.accept) {
    if (!spec.fields[rule.field].is_coded())
      spec.fields[rule.field].write(packet, values[rule.field]);
  }
}

void HeaderWriter::check_round_trip() const {
  const auto port =
      static_cast<std::uint16_t>(accepted(layout_.spec(), LayoutSpec::kPort).value_or(0));
  const bool numbered = layout_.numbering().counts != Numbering::Counts::nothing;
  const bool positioned = layout_.numbering().counts == Numbering::Counts::frames;
  std::vector<std::byte> buffer(std::max(packet_bytes(pieces_.front()), written_bytes_));
  Parser parser(layout_);
  std::vector<Fragment> fragments;
  for (const std::uint64_t frame : {0U, 1U, 1000U}) {
    for (std::size_t index = 0; index < pieces_.size(); ++index) {
      const Piece& piece = pieces_[index];
      std::fill_n(buffer.begin(), written_bytes_, std::byte{});
      write(buffer, frame, index, 1);
      const Bytes packet(buffer.data(), packet_bytes(piece));
      fragments.clear();
      const ParseResult result =
          parser.parse({packet, {}, {.port = piece.port.value_or(port)}}, fragments);
      const Fragment read = fragments.empty() ? Fragment() : fragments.front();
      if (result == ParseResult::fragment && read.size == piece.size &&
          (!positioned || read.position == piece.position) &&
          (!numbered || read.id == packet_id(frame, index))) {
        continue;
      }
      reject(
          "cannot make packets for this layout: no header puts {} bytes at position {} of frame "
          "{}{}; set test_pattern.payload to the instrument's payload size, or replay a capture",
          piece.size, piece.position, frame_id(frame),
          result == ParseResult::fragment ? "" : " (" + parser.explain(result) + ")");
    }
  }
}

}  // namespace headrace
