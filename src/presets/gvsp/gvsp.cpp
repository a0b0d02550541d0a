#include <algorithm>
#include <mutex>

#include "layout/coalesce.hpp"
#include "layout/flow_table.hpp"
#include "presets/gvsp/camera.hpp"
#include "presets/gvsp/gvsp.hpp"
#include "presets/gvsp/gvsp_header.hpp"
#include "presets/gvsp/image_check.hpp"

namespace headrace {
namespace gvsp {
namespace {

enum FieldIndex : std::uint8_t {
  kBlock = LayoutSpec::kBuiltIn,
  kPacket,
  kOffset,
  kStatus,
  // The rest are the leader's.
  kTimestamp,
  kPixelFormat,
  kWidth,
  kHeight,
  kXOffset,
  kYOffset,
  kFieldCount,
};
constexpr FieldSet kLeaderFields((1U << kFieldCount) - (1U << kTimestamp));

void set_leader_fields(const Leader& leader, FieldValues& values) {
  const Image image = leader.image.value_or(Image());
  values[kTimestamp] = leader.timestamp;
  values[kPixelFormat] = image.pixel_format;
  values[kWidth] = image.width;
  values[kHeight] = image.height;
  values[kXOffset] = image.x_offset;
  values[kYOffset] = image.y_offset;
}

ParseResult name_unread_format(unsigned kind, ParsedHeader& parsed) {
  constexpr std::array<const char*, kGenDc - kAllIn + 1> kCures{
      "it is a GVSP all-in packet, which is not supported; turn the camera's "
      "GevSCCFGAllInTransmission off",
      "it is a GVSP H.264 packet, which is not supported; turn the camera's ImageCompressionMode "
      "off",
      "it is a GVSP multi-zone packet, which is not supported; set the camera to send each image "
      "as one zone",
      "it is a GVSP multi-part packet, which is not supported; turn multi-part off in the "
      "camera's stream channel (Aravis calls that ArvGevSCCFGMultipart)",
      "it is a GVSP GenDC packet, which is not supported; turn the camera's GenDCStreamingMode off",
  };
  return parsed.because(ParseResult::failed_check, kCures[kind - kAllIn]);
}

/// Reads GVSP packets. Data packets give fragments, and leaders and trailers give notices that
/// confirm their frame, cut it short or refuse it.
class Reader final : public Format {
 public:
  Reader(const LayoutSpec& spec, std::uint32_t frame_bytes, bool extended,
         const std::vector<std::uint64_t>& shape)
      : position_(spec.position),
        image_bytes_(spec.position.fields()[kOffset]
                         ? static_cast<std::uint32_t>(spec.position.room_of(kOffset, frame_bytes))
                         : 0),
        whole_frames_(image_bytes_ == frame_bytes),
        extended_(extended),
        needs_leader_(((spec.id.fields() | spec.position.fields()) & kLeaderFields).any()),
        uses_leader_(needs_leader_),
        shared_(std::make_shared<Shared>(image_bytes_,
                                         whole_frames_ ? shape : std::vector<std::uint64_t>())) {
    for (const LayoutSpec::Accept& rule : spec.accept) {
      if (kLeaderFields[rule.field]) leader_rules_.push_back(rule);
    }
    uses_leader_ |= !leader_rules_.empty() ||
                    std::ranges::any_of(spec.keep, [](auto field) { return kLeaderFields[field]; });
  }

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    constexpr std::uint16_t kControlPort = 3956;
    constexpr std::uint16_t kError = 0x8000;
    const auto header = Header::of(datagram.head);
    if (!header || datagram.flow.port == kControlPort || (header->status & kError) != 0 ||
        header->block == 0) {
      return not_data(parsed);
    }
    parsed.values[kBlock] = header->block;
    parsed.values[kPacket] = header->packet;
    parsed.values[kStatus] = header->status;
    if (header->kind != kData || header->packet == 0) return read_other(*header, datagram, parsed);

    Sender& sender = sender_of(datagram.flow);
    const bool continues = header->block == sender.block && header->packet > sender.packet;
    if (const std::uint32_t version = sender.camera->version();
        !continues || version != sender.version) {
      sender.known = sender.camera->on_data(*header, continues, datagram.time);
      sender.version = version;
      sender.block = header->block;
      sender.plain_size = 0;
      if (!continues) sender.full = 0;
    }
    sender.packet = header->packet;
    sender_ = &sender;
    head_ = datagram.head;
    if (uses_leader_) set_leader_fields(own_leader(sender.known), parsed.values);
    parsed.payload_at = header->bytes;
    parsed.payload_size = datagram.size - header->bytes;
    return parsed.payload_size > 0 ? ParseResult::fragment : ParseResult::too_short;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    Sender& sender = *sender_;
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const std::uint64_t offset = parsed.values[kOffset] = (parsed.values[kPacket] - 1) * size;
    if (is_plain(sender, offset, size)) [[likely]] {
      parsed.provisional = sender.provisional;
      return ParseResult::fragment;
    }
    return follow_with_checks(sender, parsed);
  }

  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    Sender& sender = *sender_;
    const auto size = static_cast<std::uint32_t>(coalescer.first().size - parsed.payload_at);
    if (size != parsed.payload_size || parsed.provisional != sender.provisional) return;
    while (const Datagram* next = coalescer.next()) {
      const auto header = Header::of(next->head);
      if (!header || header->kind != kData || header->bytes != parsed.payload_at ||
          header->status != parsed.values[kStatus] || header->block != sender.block ||
          header->packet <= sender.packet || sender.camera->version() != sender.version) {
        return;
      }
      parsed.values[kPacket] = header->packet;
      parsed.values[kOffset] = std::uint64_t{header->packet - 1} * size;
      if (!is_plain(sender, parsed.values[kOffset], size) || !coalescer.take()) return;
      sender.packet = header->packet;
    }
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
    Shared(std::uint32_t image_bytes, std::vector<std::uint64_t> shape)
        : check(image_bytes, std::move(shape)) {}

    ImageCheck check;
    std::mutex mutex;
    FlowTable<std::shared_ptr<Camera>> cameras;
  };

  /// This thread's view of a flow, as of its latest data packet.
  struct Sender {
    std::shared_ptr<Camera> camera;
    Camera::Known known;
    std::uint32_t version = 0;
    std::uint64_t block = 0;
    std::uint32_t packet = 0;
    std::uint32_t full = 0;        ///< The size of a full packet, if this block has shown it.
    std::uint32_t plain_size = 0;  ///< The size of a full packet that has passed the checks, or 0.
    bool provisional = false;
  };

  static ParseResult not_data(ParsedHeader& parsed) {
    return parsed.because(ParseResult::filtered, "it is not a GVSP data packet");
  }
  static Leader own_leader(const Camera::Known& known) {
    const bool own = known.standing == Standing::announced || known.standing == Standing::refused;
    return own ? known.leader : Leader();
  }

  /// Whether a data packet needs no check beyond those that an earlier one of its block has passed.
  [[nodiscard]] bool is_plain(const Sender& sender, std::uint64_t offset,
                              std::uint32_t size) const {
    return size == sender.plain_size && offset + size < image_bytes_;
  }

  Sender& sender_of(const Flow& flow) {
    return senders_.of(flow, [&] {
      const std::scoped_lock lock(shared_->mutex);
      return Sender{shared_->cameras.of(flow, [] { return std::make_shared<Camera>(); }), {}};
    });
  }

  [[gnu::noinline]] ParseResult read_other(const Header& header, const Datagram& datagram,
                                           ParsedHeader& parsed) {
    if (header.kind >= kAllIn && header.kind <= kGenDc && (header.status & ~kResent) == 0)
      return name_unread_format(header.kind, parsed);
    if (const auto leader = header.leader(datagram.head)) {
      read_leader(*leader, header.block, datagram, parsed);
    } else if (header.kind == kTrailer && header.packet != 0) {
      read_trailer(header, datagram, parsed);
    }
    return not_data(parsed);
  }

  [[nodiscard]] bool is_accepted(const FieldValues& values) const {
    return std::ranges::all_of(leader_rules_, [&](const LayoutSpec::Accept& rule) {
      return std::ranges::count(rule.values, values[rule.field]) > 0;
    });
  }

  void read_leader(Leader leader, std::uint64_t block, const Datagram& datagram,
                   ParsedHeader& parsed) {
    set_leader_fields(leader, parsed.values);
    ImageCheck& check = shared_->check;
    if (check.takes_chunks(leader)) leader = {leader.payload_type, false, leader.timestamp, {}};
    const bool checked = image_bytes_ != 0 && is_accepted(parsed.values);
    const bool fits = !checked || check.admits(leader, whole_frames_ ? 0 : datagram.flow.port);
    const Camera::Consequence consequence =
        sender_of(datagram.flow).camera->on_leader(block, leader, fits, datagram.time);
    if (!fits) {
      // A datagram gives one notice. This block's data will be rejected as it comes.
      parsed.values[kBlock] = consequence.suspect.value_or(block);
      parsed.valid_bytes = 0;
    } else if (checked && consequence.block_has_ended && whole_frames_) {
      parsed.valid_bytes = image_bytes_;
    }
  }

  void read_trailer(const Header& header, const Datagram& datagram, ParsedHeader& parsed) {
    Sender& sender = sender_of(datagram.flow);
    const bool continues = header.block == sender.block && header.packet > sender.packet;
    const Camera::Known known = sender.camera->on_trailer(header.block, continues, datagram.time);
    set_leader_fields(own_leader(known), parsed.values);
    const bool announced = known.standing == Standing::announced;
    if (image_bytes_ == 0 || !is_accepted(parsed.values) || (needs_leader_ && !announced)) return;

    const std::uint64_t lines = header.lines_sent(datagram.head);
    const std::uint64_t height =
        known.leader.image ? known.leader.image->height : shared_->check.lines().value_or(lines);
    // The trailer's number shows an overrun even if the packets beyond the image were lost.
    const std::uint64_t last =
        continues && header.packet > 1 ? std::uint64_t{header.packet - 2} * sender.full : 0;
    const bool overrun =
        last >= image_bytes_ && sender.camera->overruns(known, last, last + 1, image_bytes_);
    if (overrun || known.standing == Standing::refused || known.standing == Standing::doubted ||
        (!announced && lines != 0 && lines != height)) {
      parsed.valid_bytes = 0;
    } else if (lines != 0 && lines < height) {
      parsed.valid_bytes = end_of_lines(lines * image_bytes_ / height, parsed);
    } else if (announced && whole_frames_) {
      // Any other frame waits, for a late leader or for the trailers of its other images.
      parsed.valid_bytes = image_bytes_;
    }
  }

  /// Where in the frame an image's first `bytes` end, or 0 if a trailer has too few fields to tell.
  std::uint32_t end_of_lines(std::uint64_t bytes, ParsedHeader& parsed) const {
    if ((position_.fields() >> kFieldCount).any() || position_.fields()[kPacket]) return 0;
    parsed.values[kOffset] = bytes;
    return static_cast<std::uint32_t>(
        std::clamp<Wide>(position_.evaluate(parsed.values), 0, UINT32_MAX));
  }

  [[gnu::noinline]] ParseResult follow_with_checks(Sender& sender, ParsedHeader& parsed) const {
    const Standing standing = sender.known.standing;
    if (standing == Standing::refused) {
      return parsed.because(ParseResult::failed_check,
                            "its leader announces an image that is not of the frames' kind");
    }
    if (needs_leader_ && standing != Standing::announced) {
      return parsed.because(ParseResult::failed_check,
                            "the layout needs its leader, which was lost or came too late");
    }
    const std::uint64_t before = parsed.values[kPacket] - 1;
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const std::uint32_t full = sender.camera->full_size(before, size, image_bytes_);
    const std::uint64_t offset = parsed.values[kOffset] = before * full;
    if (full == 0) {
      return parsed.because(ParseResult::filtered,
                            "it may be an image's last packet, and no full one has come yet");
    }
    if (image_bytes_ == 0) return ParseResult::fragment;
    if (size == full) sender.full = sender.plain_size = full;
    // A stream without leaders has no trailers to wait for, unless its blocks may be too large.
    sender.provisional = standing != Standing::unannounced || sender.camera->has_overrun();
    parsed.provisional = sender.provisional || offset + size > image_bytes_;
    if (offset + size >= image_bytes_) return follow_end_of_image(sender, offset, size, parsed);
    // A camera may end an image early, and then its trailer gives the height.
    const bool may_be_short =
        standing == Standing::announced && sender.known.leader.image && sender.full == full;
    if (size == full || may_be_short) return ParseResult::fragment;
    if (standing == Standing::presumed || standing == Standing::doubted) parsed.valid_bytes = 0;
    return parsed.because(ParseResult::failed_check,
                          "it ends an image of {} bytes, but frame.shape and frame.dtype make {}",
                          offset + size, image_bytes_);
  }

  /// Takes a packet that reaches the end of the image, or lies beyond it.
  ParseResult follow_end_of_image(Sender& sender, std::uint64_t offset, std::uint32_t size,
                                  ParsedHeader& parsed) const {
    const Camera::Known& known = sender.known;
    if (known.standing == Standing::doubted) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::failed_check,
                            "its leader was lost, and the latest one did not fit the frame");
    }
    if (sender.camera->overruns(known, offset, offset + size, image_bytes_)) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::outside_frame,
                            "its block has at least {} bytes, but frame.shape and frame.dtype make "
                            "{}, and no leader has announced chunks to explain that",
                            offset + size, image_bytes_);
    }
    if (known.leader.has_chunks && !known.leader.image && !tag_fits(offset, parsed)) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::outside_frame,
                            "its block does not begin with a chunk of {} bytes, which frame.shape "
                            "and frame.dtype make",
                            image_bytes_);
    }
    if (offset >= image_bytes_)
      return parsed.because(ParseResult::filtered, "its data lies beyond the end of the image");
    parsed.payload_size = image_bytes_ - offset;  // Padding or chunk data may follow.
    return ParseResult::fragment;
  }

  /// A chunk is followed by its id and its length, which is all that shows an image's size if the
  /// leader does not. Returns false if this packet has another length there.
  [[nodiscard]] bool tag_fits(std::uint64_t offset, const ParsedHeader& parsed) const {
    const std::uint64_t padded = (std::uint64_t{image_bytes_} + 3) / 4 * 4;
    const Wide at = parsed.payload_at + padded + 4 - offset;
    if (at < parsed.payload_at || at + 4 > head_.size()) return true;
    const auto length = load_big<std::uint32_t>(&head_[static_cast<std::size_t>(at)]);
    const auto fits = [&](std::uint32_t bytes) { return bytes >= image_bytes_ && bytes <= padded; };
    return fits(length) || fits(__builtin_bswap32(length));
  }

  Expression position_;
  std::uint32_t image_bytes_;  // It is 0 if `layout.position` does not use `offset`.
  bool whole_frames_;
  bool extended_;
  bool needs_leader_;  // The id or the position has one of its fields.
  bool uses_leader_;
  std::vector<LayoutSpec::Accept> leader_rules_;
  std::shared_ptr<Shared> shared_;
  FlowTable<Sender> senders_;
  // These pass from `read` to `follow`.
  Sender* sender_ = nullptr;
  Bytes head_;
};

}  // namespace
}  // namespace gvsp

LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended,
                       const std::vector<std::uint64_t>& shape) {
  LayoutSpec spec;
  // An extended block id counts past 16 bits without wrapping, which Numbering allows for.
  spec.fields[spec.add(Field::coded("block", extended ? 64 : 16))].skips_zero = true;
  spec.add(Field::coded("packet", 32));
  spec.add(Field::coded("offset", 48));
  spec.add(Field::coded("status", 16));
  spec.add(Field::coded("timestamp", 64));
  for (const char* name : {"pixel_format", "width", "height", "x_offset", "y_offset"})
    spec.add(Field::coded(name, 32));
  spec.id = Expression::parse("block", spec.fields);
  spec.position = Expression::parse("offset", spec.fields);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<gvsp::Reader>(final_spec, frame_bytes, extended, shape);
               },
               gvsp::kStandardBytes, gvsp::kExtendedBytes + gvsp::kLeaderBytes};
  return spec;
}

}  // namespace headrace
