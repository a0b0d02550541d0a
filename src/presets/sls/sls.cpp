// The detectors of PSI's SLS detector group: Jungfrau, Eiger, Moench.
#include <atomic>

#include "core/fail.hpp"
#include "presets/sls/sls.hpp"

namespace headrace {
namespace sls {
namespace {

constexpr std::uint32_t kHeaderBytes = 48;
constexpr std::uint32_t kPacketAt = 12;
constexpr std::uint32_t kRowAt = 34;
constexpr std::uint32_t kColumnAt = 36;
constexpr std::uint32_t kTypeAt = 46;
constexpr std::size_t kOffset = LayoutSpec::kBuiltIn;

/// Reads SLS packets. The payload size differs between detectors and is in no field, so it is taken
/// from each datagram's size.
class Reader final : public Format {
 public:
  Reader(std::uint32_t part_bytes, const SlsOptions& options, bool one_part)
      : part_bytes_(part_bytes), options_(options), one_part_(one_part) {}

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
    parsed.values[kOffset] =
        std::uint64_t{packet_ - options_.first_packet} * (datagram.size - kHeaderBytes);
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
    if (options_.rows > 0 && column_ >= options_.columns) {
      return parsed.because(ParseResult::failed_check,
                            "it is from column {}, but layout.parts has {} columns", column_,
                            options_.columns);
    }
    if (part_bytes_ == 0 || parsed.values[kOffset] + parsed.payload_size <= part_bytes_)
      return ParseResult::fragment;
    return parsed.because(ParseResult::outside_frame,
                          "packet {} lies outside a part of {} bytes that starts with packet {}; "
                          "check frame.shape, layout.parts and layout.first_packet",
                          packet_, part_bytes_, options_.first_packet);
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    if (wanted != 0 && part_bytes_ % wanted != 0)
      reject("an sls part ({} bytes) must be a whole number of payloads", part_bytes_);
    return wanted != 0 ? wanted : even_share(part_bytes_, kDefaultPayload);
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return kHeaderBytes;
  }
  void write(const Outgoing& packet) const override {
    constexpr std::array kJungfrauVersion2{std::byte{3}, std::byte{2}};
    const auto number = static_cast<std::uint32_t>(packet.values[kOffset] / packet.size);
    if (const std::uint32_t full = number + options_.first_packet; full != 0)
      std::memcpy(&packet.header[kPacketAt], &full, sizeof full);
    std::ranges::copy(kJungfrauVersion2, &packet.header[kTypeAt]);
  }

 private:
  static constexpr std::uint64_t kNoPart = ~std::uint64_t{0};

  bool is_first_part() {
    const std::uint64_t own = std::uint64_t{row_} << 16U | column_;
    std::uint64_t first = first_part_->load(std::memory_order_relaxed);
    return first == own ||
           (first == kNoPart && (first_part_->compare_exchange_strong(first, own) || first == own));
  }

  std::uint32_t part_bytes_;  // It is 0 if `layout.position` does not use `offset`.
  SlsOptions options_;
  bool one_part_;
  std::shared_ptr<std::atomic<std::uint64_t>> first_part_ =
      std::make_shared<std::atomic<std::uint64_t>>(kNoPart);
  std::uint32_t packet_ = 0;
  std::uint16_t row_ = 0;
  std::uint16_t column_ = 0;
};

}  // namespace
}  // namespace sls

LayoutSpec sls_layout(std::uint32_t frame_bytes, const SlsOptions& options) {
  const std::uint32_t parts = std::max(options.rows * options.columns, 1U);
  if (frame_bytes % parts != 0)
    reject("a frame of {} bytes has no {} equal parts; check layout.parts", frame_bytes, parts);
  const std::uint32_t part_bytes = frame_bytes / parts;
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
  spec.add(Field::of_type("daq_info", 40, "u32le"));
  spec.add(Field::of_type("detector_type", sls::kTypeAt, "u8"));
  spec.add(Field::of_type("version", sls::kTypeAt + 1, "u8"));
  spec.id = Expression::parse("frame", spec.fields);
  std::string position = "offset";
  if (options.rows > 0) position += fmt::format(" + row * {}", options.columns * part_bytes);
  if (options.columns > 1) position += fmt::format(" + column * {}", part_bytes);
  spec.position = Expression::parse(position, spec.fields);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 const bool own = final_spec.position.fields()[sls::kOffset];
                 const std::uint64_t capacity =
                     final_spec.position.room_of(sls::kOffset, part_bytes);
                 return std::make_unique<sls::Reader>(
                     own ? capacity : 0, options, own && final_spec.position.fields().count() == 1);
               },
               sls::kHeaderBytes, sls::kHeaderBytes};
  return spec;
}

}  // namespace headrace
