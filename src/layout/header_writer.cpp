#include "layout/header_writer.hpp"

#include <algorithm>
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
  run_bytes_ = payload_bytes_;
  if (spec.code.scatters) find_runs();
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
  const Format::Outgoing outgoing{place_of(frame, piece), packet.first(header_bytes_), values,
                                  payload_bytes_};
  format_->write(outgoing);
  format_->write_counters(outgoing.header, outgoing);
  // The pipeline file may accept only some value of a field that the format has just written.
  for (const LayoutSpec::Accept& rule : spec.accept) {
    if (!spec.fields[rule.field].is_coded())
      spec.fields[rule.field].write(packet, values[rule.field]);
  }
}

ParseResult HeaderWriter::read_back(Parser& parser, std::uint64_t frame, std::size_t piece,
                                    std::vector<std::byte>& buffer,
                                    std::vector<Fragment>& fragments) const {
  const auto port =
      static_cast<std::uint16_t>(accepted(layout_.spec(), LayoutSpec::kPort).value_or(0));
  buffer.resize(std::max(packet_bytes(pieces_.front()), written_bytes_));
  std::fill_n(buffer.begin(), written_bytes_, std::byte{});
  write(buffer, frame, piece, 1);
  const Bytes packet(buffer.data(), packet_bytes(pieces_[piece]));
  return parser.parse({packet, {}, {.port = pieces_[piece].port.value_or(port)}}, fragments);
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
  const bool numbered = layout_.numbering().counts != Numbering::Counts::nothing;
  const bool positioned = layout_.numbering().counts == Numbering::Counts::frames;
  std::vector<std::byte> buffer;
  Parser parser(layout_);
  std::vector<Fragment> fragments;
  for (const std::uint64_t frame : {0U, 1U, 1000U}) {
    for (std::size_t index = 0; index < pieces_.size(); ++index) {
      const Piece& piece = pieces_[index];
      fragments.clear();
      const ParseResult result = read_back(parser, frame, index, buffer, fragments);
      const Fragment read = fragments.empty() ? Fragment() : fragments.front();
      if (result == ParseResult::fragment && (read.size == piece.size || !run_positions_.empty()) &&
          (!positioned || read.position == position_of(piece.position)) &&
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
