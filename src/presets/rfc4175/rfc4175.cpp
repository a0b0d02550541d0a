#include <algorithm>
#include <atomic>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "layout/coalesce.hpp"
#include "presets/rfc4175/line_numbering.hpp"
#include "presets/rfc4175/rfc4175.hpp"
#include "presets/rfc4175/rtp_header.hpp"

namespace headrace {
namespace rtp {
namespace {

enum FieldIndex : std::uint8_t {
  kTimestamp = LayoutSpec::kBuiltIn,
  kSsrc,
  kPayloadType,
  kSequence,
  kMarker,
  kField,
  kFieldId,
};

class Reader final : public Format {
 public:
  Reader(std::uint32_t line_bytes, std::uint32_t lines, PixelGroup group)
      : line_bytes_(line_bytes), lines_(lines), group_(group), numbering_(lines) {}

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    if (!Header::is_media(datagram.head))
      return parsed.because(ParseResult::filtered, "it is not an RTP media packet");
    const auto header = Header::of(datagram.head);
    if (!header) return ParseResult::too_short;
    header_ = *header;
    parsed.values[kTimestamp] = header_.timestamp;
    parsed.values[kSsrc] = header_.ssrc;
    parsed.values[kPayloadType] = header_.payload_type;
    parsed.values[kSequence] = header_.sequence;
    parsed.values[kMarker] = header_.marker ? 1 : 0;
    parsed.values[kField] = header_[0].second_field ? 1 : 0;
    parsed.values[kFieldId] = header_.field_id();
    parsed.payload_at = header_.bytes;
    return ParseResult::fragment;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    const bool second_field = parsed.values[kField] != 0;
    if (!is_settled() && !follow_numbering()) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::failed_check,
                            "it shows how the sender numbers its lines, too late for the earlier "
                            "packets of its frame");
    }
    auto& ranges = parsed.segments;
    ranges.clear();
    parsed.payload_size = 0;
    for (std::size_t i = 0; i < header_.count(); ++i) {
      const Segment segment = header_[i];
      const std::uint32_t position = position_of(segment);
      if (segment.second_field != second_field)
        return parsed.because(ParseResult::failed_check, "it has lines of both fields");
      if (position == kOutside) {
        return parsed.because(
            ParseResult::outside_frame,
            "it has {} bytes for line {} from pixel {}, which is outside the frame; "
            "check frame.shape and layout.pgroup",
            segment.size, segment.line, segment.pixel);
      }
      parsed.payload_size += segment.size;
      if (!ranges.empty() && ranges.back().position + ranges.back().size == position) {
        ranges.back().size += segment.size;
      } else if (segment.size > 0) {
        ranges.push_back({segment.size, position});
      }
    }
    if (header_.marker && second_field) check_height();
    if (ranges.size() <= ParsedHeader::kMaxSegments) return ParseResult::fragment;
    return parsed.because(ParseResult::failed_check,
                          "it fills {} separate ranges, but the limit is {}", ranges.size(),
                          ParsedHeader::kMaxSegments);
  }

  /// Takes packets with segments like the first one's, if those are one range of the frame.
  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    if (!numbering_.known() || header_.marker) return;
    const bool settled = is_settled();
    const Bytes first = coalescer.first().head;
    Header header = header_;
    while (const Datagram* next = coalescer.next()) {
      if (!header.move_to(first, next->head)) return;
      const std::uint32_t start = position_of(header[0]);
      if (start == kOutside) return;
      for (std::uint32_t i = 1, end = start; i < header.count(); ++i) {
        end += header[i - 1].size;
        if (position_of(header[i]) != end) return;
      }
      parsed.values[kSequence] = header.sequence;
      LineNumbering after = numbering_;
      if (!settled && (!after.follow(Header(header)) || after.known() != numbering_.known()))
        return;
      if (!coalescer.take(start)) return;
      if (!settled) numbering_ = after;
    }
  }

  /// A payload is an equal part of a line, or a number of whole lines.
  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    constexpr std::uint32_t kMaxAddressed = 0x8000;
    if (lines_ > kMaxAddressed || line_bytes_ / group_.bytes * group_.pixels > kMaxAddressed)
      reject("RFC 4175 has at most {0} lines of {0} pixels", kMaxAddressed);
    if (wanted == 0) return even_share(line_bytes_, kDefaultPayload, group_.bytes);
    const bool even = wanted <= line_bytes_
                          ? line_bytes_ % wanted == 0 && wanted % group_.bytes == 0
                          : wanted % line_bytes_ == 0 && lines_ % (wanted / line_bytes_) == 0;
    if (!even) {
      reject("a payload must divide a line ({} bytes), or be whole lines that divide the frame",
             line_bytes_);
    }
    return wanted;
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t payload) const override {
    return kFixedBytes + kSegmentBytes * std::max(payload / line_bytes_, 1U);
  }
  void write(const Outgoing& packet) const override {
    constexpr std::uint64_t kDefaultType = 96;
    const std::uint32_t frame_bytes = line_bytes_ * lines_;
    const std::uint64_t type = packet.values[kPayloadType];
    const std::uint64_t marker = packet.position + packet.size == frame_bytes ? 0x80 : 0;
    std::byte* next = packet.header.data();
    const auto put = [&](std::uint64_t word) {
      store_big(next, static_cast<std::uint16_t>(word));
      next += 2;
    };
    put(0x8000U | marker | (type != 0 ? type : kDefaultType));
    next += 2;
    for (const std::uint64_t word :
         {packet.values[kTimestamp] + packet.values[kFieldId], packet.values[kSsrc]}) {
      put(word >> 16U);
      put(word);
    }
    next += 2;
    const std::uint32_t size = std::min(packet.size, line_bytes_);
    for (std::uint32_t done = 0; done < packet.size; done += size) {
      const std::uint32_t at = packet.position + done;
      put(size);
      put(at / line_bytes_);
      put((done + size < packet.size ? 0x8000U : 0) |
          at % line_bytes_ / group_.bytes * group_.pixels);
    }
  }
  void write_counters(std::span<std::byte> header, const Place& packet) const override {
    store_big(&header[2], static_cast<std::uint16_t>(packet.number));
    store_big(&header[kFixedBytes - 2], static_cast<std::uint16_t>(packet.number >> 16U));
  }

 private:
  using Within = LineNumbering::Within;
  static constexpr std::uint32_t kOutside = UINT32_MAX;

  /// Where the segment begins in the frame, or `kOutside` if it does not lie within one line.
  [[nodiscard]] std::uint32_t position_of(const Segment& segment) const {
    const std::uint32_t start = segment.pixel / group_.pixels * group_.bytes;
    const std::uint32_t row = numbering_.row_of(segment.line);
    const bool inside =
        row < lines_ && start + segment.size <= line_bytes_ && segment.pixel % group_.pixels == 0;
    return inside ? row * line_bytes_ + start : kOutside;
  }

  /// Whether the latest packet can say nothing new of how lines are numbered.
  [[nodiscard]] bool is_settled() const {
    return numbering_.is_progressive() && !header_[0].second_field && header_.ssrc == ssrc_;
  }

  /// The readers of all threads share the latest sender's numbering, since a redundant path may
  /// join in the middle of a field. The sender is in the upper half, and 0 means that none is
  /// known.
  using SharedNumbering = std::atomic<std::uint64_t>;
  [[nodiscard]] std::uint64_t shared_form(Within within) const {
    return std::uint64_t{ssrc_} << 32U | (within == Within::field ? 1U : 2U);
  }

  /// Returns false if earlier packets of this frame turn out to be in the wrong rows.
  bool follow_numbering() {
    if (std::exchange(ssrc_, header_.ssrc) != header_.ssrc) numbering_ = LineNumbering(lines_);
    if (!numbering_.known()) {
      for (const Within within : {Within::field, Within::picture}) {
        if (shared_->load() == shared_form(within)) numbering_.adopt(within);
      }
    }
    const std::optional<Within> before = numbering_.known();
    const bool consistent = numbering_.follow(header_);
    if (const auto within = numbering_.known(); within && within != before)
      shared_->store(shared_form(*within));
    return consistent;
  }

  /// Checks the last packet of a second field for a frame that was sized for the whole picture.
  void check_height() {
    const std::uint32_t rows = numbering_.row_of(header_[header_.count() - 1].line) + 1;
    if (rows >= lines_ || std::exchange(warned_of_height_, true)) return;
    log::warn(
        "the video is interlaced or segmented, and its second field has {} lines, but frame.shape "
        "has {}. Each field is a frame of its own, so give the lines of one field",
        rows, lines_);
  }

  std::uint32_t line_bytes_;
  std::uint32_t lines_;
  PixelGroup group_;
  Header header_{};
  std::uint32_t ssrc_ = 0;
  LineNumbering numbering_;
  std::shared_ptr<SharedNumbering> shared_ = std::make_shared<SharedNumbering>(0);
  bool warned_of_height_ = false;
};

}  // namespace
}  // namespace rtp

LayoutSpec rfc4175_layout(std::uint32_t frame_bytes, std::uint32_t lines, PixelGroup group) {
  const std::uint32_t line_bytes = frame_bytes / lines;
  if (line_bytes % group.bytes != 0) {
    reject(
        "a line of {} bytes is not a whole number of {}-byte pixel groups; shape[0] counts the "
        "lines",
        line_bytes, group.bytes);
  }
  LayoutSpec spec;
  spec.add(Field::coded("timestamp", 32));
  spec.epoch_field = spec.add(Field::coded("ssrc", 32));
  spec.add(Field::coded("payload_type", 7));
  spec.add(Field::coded("sequence", 32));
  spec.add(Field::coded("marker", 1));
  spec.add(Field::coded("field", 1));
  spec.add(Field::coded("field_id", 32));
  spec.id = Expression::parse("field_id", spec.fields);
  spec.step = 0;
  spec.step_to_send = 3000;  // This is 30 frames a second on the 90 kHz clock.
  spec.code = {
      [=](const LayoutSpec&) { return std::make_unique<rtp::Reader>(line_bytes, lines, group); },
      rtp::kFixedBytes + rtp::kSegmentBytes, 256, true};
  return spec;
}

}  // namespace headrace
