// The detectors of PSI's SLS detector group: Jungfrau, Eiger, Moench.
#include <atomic>

#include "core/fail.hpp"
#include "layout/coalesce.hpp"
#include "presets/sls/sls.hpp"
#include "presets/sls/sls_placement.hpp"

namespace headrace {
namespace sls {
namespace {

constexpr std::uint32_t kHeaderBytes = 48;
constexpr std::uint32_t kPacketAt = 12;
constexpr std::uint32_t kRowAt = 34;
constexpr std::uint32_t kColumnAt = 36;
constexpr std::uint32_t kDaqInfoAt = 40;
constexpr std::uint32_t kTypeAt = 46;
constexpr std::uint8_t kHighGain = 1;  // This is a bit of a Jungfrau's `daq_info`.
constexpr std::byte kVersion{2};
constexpr std::size_t kOffset = LayoutSpec::kBuiltIn;

/// Reads SLS packets. The payload size differs between detectors and is in no field, so it is taken
/// from each datagram's size.
class Reader final : public Format {
 public:
  Reader(const Placement& placement, const SlsOptions& options, const Expression& position)
      : placement_(placement),
        options_(options),
        part_bytes_(placement.part_bytes()),
        one_part_(position.fields() == FieldSet().set(kOffset)) {
    if (placement.tiled() != nullptr) return;
    part_bytes_ = position.fields()[kOffset] ? position.room_of(kOffset, part_bytes_) : 0;
  }

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    if (datagram.size <= kHeaderBytes) return ParseResult::too_short;
    parsed.payload_at = kHeaderBytes;
    parsed.payload_size = datagram.size - kHeaderBytes;
    packet_ = load<std::uint32_t>(&datagram.head[kPacketAt]);
    row_ = load<std::uint16_t>(&datagram.head[kRowAt]);
    column_ = load<std::uint16_t>(&datagram.head[kColumnAt]);
    type_ = load<std::uint8_t>(&datagram.head[kTypeAt]);
    parsed.flagged = has_high_gain(datagram);
    parsed.values[kOffset] = offset_of(datagram);
    return ParseResult::fragment;
  }

  /// Rejects a packet that lies outside its own part. The check against the frame's size would miss
  /// it, since it could overwrite another part.
  ParseResult follow(ParsedHeader& parsed) override {
    if (one_part_ && !is_first_part()) {
      return parsed.because(ParseResult::failed_check,
                            "it is from a second part, in row {} and column {}; join the parts "
                            "with layout.parts, or choose one with layout.accept",
                            row_, column_);
    }
    if (options_.rows > 0 && column_ - options_.first_column >= options_.columns) {
      return parsed.because(ParseResult::failed_check,
                            "it is from column {}, but layout.parts has {} columns, from column {}",
                            column_, options_.columns, options_.first_column);
    }
    if (is_beyond_part(parsed)) return reject_beyond_part(parsed);
    return placement_.tiled() != nullptr ? place_in_band(parsed) : ParseResult::fragment;
  }

  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    const bool tiled = placement_.tiled() != nullptr;
    // A later packet may reach into one line more than the first, and must not pass the limit.
    if (tiled && (parsed.tiles_across == 0 || parsed.segments.size() == ParsedHeader::kMaxSegments))
      return;
    while (const Datagram* next = coalescer.next()) {
      parsed.values[kOffset] = offset_of(*next);
      if (load<std::uint16_t>(&next->head[kRowAt]) != row_ ||
          load<std::uint16_t>(&next->head[kColumnAt]) != column_ ||
          load<std::uint8_t>(&next->head[kTypeAt]) != type_ ||
          has_high_gain(*next) != parsed.flagged || is_beyond_part(parsed)) {
        return;
      }
      if (!coalescer.take(tiled ? sent_at(parsed) : 0)) return;
    }
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    if (wanted != 0 && part_bytes_ % wanted != 0)
      reject("an sls part ({} bytes) must be a whole number of payloads", part_bytes_);
    const Detector* detector = placement_.detector();
    const std::uint32_t usual = detector != nullptr ? detector->payload : kDefaultPayload;
    return wanted != 0 ? wanted : even_share(part_bytes_, usual);
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return kHeaderBytes;
  }
  void write(const Outgoing& packet) const override {
    std::uint64_t offset = packet.values[kOffset];
    if (placement_.tiled() != nullptr) {
      // Tiles are sent one after the other, so the position is that in a stacked frame.
      offset = packet.position % part_bytes_;
      const auto column = static_cast<std::uint16_t>(
          options_.first_column + packet.position / part_bytes_ % options_.columns);
      std::memcpy(&packet.header[kColumnAt], &column, sizeof column);
    }
    const auto number = static_cast<std::uint32_t>(offset / packet.size) +
                        placement_.first_packet(load<std::uint16_t>(&packet.header[kRowAt]));
    if (number != 0) std::memcpy(&packet.header[kPacketAt], &number, sizeof number);
    const Detector* detector = placement_.detector();
    packet.header[kTypeAt] = std::byte{detector != nullptr ? detector->type : kJungfrau.type};
    packet.header[kTypeAt + 1] = kVersion;
  }

 private:
  static constexpr std::uint64_t kNoPart = ~std::uint64_t{0};

  [[nodiscard]] bool has_high_gain(const Datagram& datagram) const {
    return (load<std::uint8_t>(&datagram.head[kDaqInfoAt]) & kHighGain) != 0 &&
           type_ == kJungfrau.type;
  }
  [[nodiscard]] std::uint64_t offset_of(const Datagram& datagram) const {
    const auto packet = load<std::uint32_t>(&datagram.head[kPacketAt]);
    return std::uint64_t{packet - placement_.first_packet(row_)} * (datagram.size - kHeaderBytes);
  }
  [[nodiscard]] std::uint32_t sent_at(const ParsedHeader& parsed) const {
    return (column_ - options_.first_column) * part_bytes_ +
           static_cast<std::uint32_t>(parsed.values[kOffset]);
  }
  [[nodiscard]] bool is_beyond_part(const ParsedHeader& parsed) const {
    return part_bytes_ != 0 && parsed.values[kOffset] + parsed.payload_size > part_bytes_;
  }

  bool is_first_part() {
    const std::uint64_t own = std::uint64_t{row_} << 16U | column_;
    std::uint64_t first = first_part_->load(std::memory_order_relaxed);
    return first == own ||
           (first == kNoPart && (first_part_->compare_exchange_strong(first, own) || first == own));
  }

  ParseResult reject_beyond_part(ParsedHeader& parsed) {
    if (placement_.tiled() != &kEiger || type_ != kEiger.type) {
      return parsed.because(ParseResult::outside_frame,
                            "packet {} lies outside a part of {} bytes that starts with packet {}; "
                            "check frame.shape, layout.parts and layout.first_packet, and divide "
                            "any field of layout.position by its step",
                            packet_, part_bytes_, placement_.first_packet(row_));
    }
    // The pixels may be deeper than the frame's, and the packets that did fit are then scrambled.
    // Later frames therefore wait to see whether they are refused too.
    overflowed_ = true;
    parsed.valid_bytes = 0;
    return parsed.because(ParseResult::outside_frame,
                          "packet {} lies outside an Eiger tile of {} bytes, so its frame is "
                          "refused; make frame.dtype and frame.shape fit the detector's dynamic "
                          "range and number of rows",
                          packet_, part_bytes_);
  }

  ParseResult place_in_band(ParsedHeader& parsed) const {
    const auto offset = static_cast<std::uint32_t>(parsed.values[kOffset]);
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const std::uint32_t column = column_ - options_.first_column;
    parsed.provisional = overflowed_;
    parsed.segments.clear();
    parsed.tiles_across = 0;
    parsed.sent_at = sent_at(parsed);
    if (type_ != placement_.tiled()->type) {
      parsed.segments.push_back({size, *parsed.sent_at});
      return ParseResult::fragment;
    }
    placement_.tile(row_, column, offset, size, parsed.segments);
    // A payload that is a whole part could be taken for a whole frame, which needs no turning over.
    if (size < part_bytes_) {
      parsed.tiles_across = static_cast<std::int16_t>(static_cast<int>(options_.columns) *
                                                      (placement_.is_flipped(row_) ? -1 : 1));
      parsed.line_bytes = static_cast<std::uint16_t>(placement_.line_bytes());
    }
    if (parsed.segments.size() <= ParsedHeader::kMaxSegments) return ParseResult::fragment;
    return parsed.because(ParseResult::failed_check,
                          "it fills {} lines of a tile, but the limit is {}",
                          parsed.segments.size(), ParsedHeader::kMaxSegments);
  }

  Placement placement_;
  SlsOptions options_;
  std::uint32_t part_bytes_;  // It is 0 if the pipeline file's `position` does not use `offset`.
  bool one_part_;
  bool overflowed_ = false;
  std::shared_ptr<std::atomic<std::uint64_t>> first_part_ =
      std::make_shared<std::atomic<std::uint64_t>>(kNoPart);
  std::uint32_t packet_ = 0;
  std::uint16_t row_ = 0;
  std::uint16_t column_ = 0;
  std::uint8_t type_ = 0;
};

}  // namespace
}  // namespace sls

LayoutSpec sls_layout(std::uint32_t frame_bytes, const SlsOptions& options) {
  const sls::Placement placement(frame_bytes, options);
  LayoutSpec spec;
  spec.add(Field::coded("offset", 48));
  spec.add(Field::of_type("frame", 0, "u64le"));
  spec.add(Field::of_type("exposure", 8, "u32le"));
  spec.add(Field::of_type("packet", sls::kPacketAt, "u32le"));
  spec.add(Field::of_type("bunch_id", 16, "u64le"));
  spec.add(Field::of_type("timestamp", 24, "u64le"));
  spec.add(Field::of_type("module", 32, "u16le"));
  spec.add(Field::of_type("row", sls::kRowAt, "u16le"));
  spec.add(Field::of_type("column", sls::kColumnAt, "u16le"));
  spec.add(Field::of_type("daq_info", sls::kDaqInfoAt, "u32le"));
  const std::size_t type = spec.add(Field::of_type("detector_type", sls::kTypeAt, "u8"));
  spec.add(Field::of_type("version", sls::kTypeAt + 1, "u8"));
  spec.id = Expression::parse("frame", spec.fields);
  // A tile's segments say where in its band they go.
  const bool tiles = placement.tiled() != nullptr;
  std::string position = tiles ? "0" : "offset";
  if (options.rows > 0)
    position += fmt::format(" + (row - {}) * {}", options.first_row, placement.band_bytes());
  if (options.columns > 1 && !tiles)
    position += fmt::format(" + (column - {}) * {}", options.first_column, placement.part_bytes());
  spec.position = Expression::parse(position, spec.fields);
  spec.parts = placement.grid();
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<sls::Reader>(placement, options, final_spec.position);
               },
               sls::kHeaderBytes, sls::kHeaderBytes, tiles};
  spec.code.flags_high_gain = true;
  // Packets of another detector are stacked, and would scramble a frame that has tiles too.
  if (tiles) spec.agree = {type};
  spec.code.may_overrun = placement.tiled() == &sls::kEiger;
  spec.code.flips_tiles = tiles && placement.tiled()->flips_even_rows;
  return spec;
}

}  // namespace headrace
