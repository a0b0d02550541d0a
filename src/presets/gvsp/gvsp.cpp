#include <algorithm>
#include <atomic>

#include "presets/gvsp/gvsp.hpp"
#include "presets/gvsp/gvsp_header.hpp"

namespace headrace {
namespace gvsp {
namespace {

enum FieldIndex : std::uint8_t { kBlock = LayoutSpec::kBuiltIn, kPacket, kOffset, kStatus };

/// Reads GVSP data packets. A payload's offset follows from its packet number and the size of a
/// full packet. No header gives that size, so the reader learns it from the stream, and shares it
/// with the readers of the other threads.
class Reader final : public Format {
 public:
  Reader(std::uint32_t image_bytes, bool extended)
      : image_bytes_(image_bytes), extended_(extended) {}

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    constexpr std::uint16_t kControlPort = 3956;
    constexpr std::uint16_t kError = 0x8000;
    const auto header = Header::of(datagram.head);
    if (!header || datagram.flow.port == kControlPort || (header->status & kError) != 0)
      return parsed.because(ParseResult::filtered, "it is not a GVSP data packet");
    if (const auto image = header->image(datagram.head); image && image_bytes_ != 0) {
      shared_->announced = image->bytes;
      if (image->bytes != image_bytes_) {
        return parsed.because(ParseResult::failed_check,
                              "the camera announces {} lines of {} pixels in {} bytes, which "
                              "frame.shape and frame.dtype must match",
                              image->height, image->width, image->bytes);
      }
    }
    if (header->kind != kData || header->packet == 0 || header->block == 0)
      return parsed.because(ParseResult::filtered, "it is not a GVSP data packet");
    parsed.values[kBlock] = header->block;
    parsed.values[kPacket] = header->packet;
    parsed.values[kStatus] = header->status;
    parsed.payload_at = header->bytes;
    parsed.payload_size = datagram.size - header->bytes;
    return parsed.payload_size > 0 ? ParseResult::fragment : ParseResult::too_short;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    const std::uint64_t before = parsed.values[kPacket] - 1;
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const std::uint32_t full = full_size(before, size);
    const std::uint64_t offset = parsed.values[kOffset] = before * full;
    if (image_bytes_ == 0 && full != 0) return ParseResult::fragment;
    if (full == 0) {
      return parsed.because(ParseResult::filtered,
                            "it may be an image's last packet, and no full one has come yet");
    }
    const std::uint64_t announced = shared_->announced.load(std::memory_order_relaxed);
    if (announced != 0 && announced != image_bytes_) {
      return parsed.because(ParseResult::failed_check, "its image has {} bytes, and a frame has {}",
                            announced, image_bytes_);
    }
    if (offset + size > image_bytes_ && offset < image_bytes_) {
      parsed.payload_size = image_bytes_ - offset;  // Padding or chunk data follows.
    } else if (offset >= image_bytes_ && announced != 0) {
      return parsed.because(ParseResult::filtered, "its data lies beyond the end of the image");
    } else if (size < full && offset + size < image_bytes_) {
      return parsed.because(ParseResult::failed_check,
                            "it ends an image of {} bytes, but frame.shape and frame.dtype make {}",
                            offset + size, image_bytes_);
    }
    return ParseResult::fragment;
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    return wanted != 0 ? wanted : kDefaultPayload;
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return extended_ ? kExtendedBytes : kStandardBytes;
  }
  void write(const Outgoing& packet) const override {
    const auto number = static_cast<std::uint32_t>(std::max<std::uint64_t>(
        packet.values[kPacket], packet.values[kOffset] / packet.usual_size + 1));
    std::byte* const header = packet.header.data();
    if (extended_) {
      header[4] = std::byte{kExtendedFlag | kData};
      store_big(header + 8, packet.values[kBlock]);
      store_big(header + 16, number);
    } else {
      store_big(header + 2, static_cast<std::uint16_t>(packet.values[kBlock]));
      store_big(header + 4, std::uint32_t{kData} << 24U | number);
    }
  }

 private:
  struct Shared {
    std::atomic<std::uint32_t> full{0};
    std::atomic<std::uint64_t> announced{0};
  };

  /// Returns the payload size of a full packet, or 0 if that is still unknown and this packet may
  /// be an image's shorter last one.
  std::uint32_t full_size(std::uint64_t packets_before, std::uint32_t size) {
    const std::uint32_t known = shared_->full.load(std::memory_order_relaxed);
    if (size == known) return known;
    if (packets_before > 0 && known == 0) {
      constexpr std::uint64_t kLargestJumbo = 16384;
      const std::uint64_t rest = image_bytes_ - std::min(size, image_bytes_);
      const std::uint64_t others = rest / packets_before;
      const bool may_be_last =
          rest % packets_before == 0 && others > size && others <= kLargestJumbo;
      if (may_be_last) return 0;
    } else if (packets_before > 0 && size < known) {
      return known;
    }
    shared_->full = size;
    return size;
  }

  std::uint32_t image_bytes_;  // It is 0 if `layout.position` does not use `offset`.
  bool extended_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace
}  // namespace gvsp

LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended) {
  LayoutSpec spec;
  // An extended block id counts past 16 bits without wrapping, which Numbering allows for.
  spec.fields[spec.add(Field::coded("block", extended ? 64 : 16))].skips_zero = true;
  spec.add(Field::coded("packet", 32));
  spec.add(Field::coded("offset", 48));
  spec.add(Field::coded("status", 16));
  spec.id = Expression::parse("block", spec.fields);
  spec.position = Expression::parse("offset", spec.fields);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 const bool own = final_spec.position.fields()[gvsp::kOffset];
                 const std::uint64_t capacity =
                     final_spec.position.room_of(gvsp::kOffset, frame_bytes);
                 return std::make_unique<gvsp::Reader>(own ? capacity : 0, extended);
               },
               gvsp::kStandardBytes, gvsp::kExtendedBytes + gvsp::kLeaderBytes};
  return spec;
}

}  // namespace headrace
