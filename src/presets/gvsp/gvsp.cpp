#include <algorithm>
#include <mutex>

#include "core/fail.hpp"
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

/// What to do about a packet format that is not read. It is null for any other.
const char* cure_for(unsigned kind) {
  switch (kind) {
    case kAllIn:
      return "it is a GVSP all-in packet, which is not supported; turn the camera's "
             "GevSCCFGAllInTransmission off";
    case kH264:
      return "it is a GVSP H.264 packet, which is not supported; turn the camera's "
             "ImageCompressionMode off";
    case kMultiZone:
      return "it is a GVSP multi-zone packet, which is not supported; set the camera to send each "
             "image as one zone";
    case kGenDc:
      return "it is a GVSP GenDC packet, which is not supported; turn the camera's "
             "GenDCStreamingMode off";
    default:
      return nullptr;
  }
}

/// Reads GVSP packets. Data packets give fragments, and leaders and trailers give notices that
/// confirm their frame, cut it short or refuse it.
class Reader final : public Format {
 public:
  Reader(const LayoutSpec& spec, std::uint32_t frame_bytes, bool extended,
         const std::vector<std::uint64_t>& shape, const Wanted& wanted)
      : position_(spec.position),
        wanted_(wanted),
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
    const bool of_part = header->kind == kPartData;
    if ((header->kind != kData && !of_part) || header->packet == 0)
      return read_other(*header, datagram, parsed);
    const std::uint32_t payload_at = header->bytes + (of_part ? PartHeader::kBytes : 0);
    if (datagram.head.size() < payload_at) return ParseResult::too_short;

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
    of_part_ = of_part;
    if (uses_leader_) set_leader_fields(own_leader(sender.known), parsed.values);
    parsed.payload_at = payload_at;
    parsed.payload_size = datagram.size - payload_at;
    return parsed.payload_size > 0 ? ParseResult::fragment : ParseResult::too_short;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    Sender& sender = *sender_;
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const std::uint64_t offset = parsed.values[kOffset] =
        (parsed.values[kPacket] - 1) * size - sender.known.leader.origin.start;
    if (!of_part_ && is_plain(sender, offset, size)) [[likely]] {
      parsed.provisional = sender.provisional;
      return ParseResult::fragment;
    }
    return follow_with_checks(sender, parsed);
  }

  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    const Sender& sender = *sender_;
    const auto payload_at = static_cast<std::uint32_t>(parsed.payload_at);
    const std::uint32_t size = coalescer.first().size - payload_at;
    const Origin origin = sender.known.leader.origin;
    if (size != parsed.payload_size || parsed.provisional != sender.provisional) return;
    if (of_part_) {
      const std::uint64_t last = sender.known.leader.image_bytes_in_part() - size;
      coalesce_while(coalescer, parsed, kPartData, [&](const Header& header, Bytes head) {
        if (header.bytes + PartHeader::kBytes != payload_at) return false;
        const PartHeader place = PartHeader::of(&head[header.bytes]);
        parsed.values[kOffset] = place.offset - origin.start;
        return place.part == origin.part && parsed.values[kOffset] <= last;
      });
      return;
    }
    coalesce_while(coalescer, parsed, kData, [&](const Header& header, Bytes /*head*/) {
      parsed.values[kOffset] = std::uint64_t{header.packet - 1} * size - origin.start;
      return header.bytes == payload_at && is_plain(sender, parsed.values[kOffset], size);
    });
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    if (wanted_.chunk_at != 0) reject("test packets have no chunks; remove layout.chunk_at");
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
    std::uint32_t plain_end = 0;   ///< Such a packet reaches the image's end from this offset on.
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
  /// An offset before the image's start has wrapped round, and so is beyond its end.
  static bool is_plain(const Sender& sender, std::uint64_t offset, std::uint32_t size) {
    return size == sender.plain_size && offset < sender.plain_end;
  }

  /// Takes the block's further packets of one kind, for as long as `locate` can set their offset.
  template <typename Locate>
  void coalesce_while(Coalescer& coalescer, ParsedHeader& parsed, Kind kind, Locate locate) {
    Sender& sender = *sender_;
    while (const Datagram* next = coalescer.next()) {
      const auto header = Header::of(next->head);
      if (!header || header->kind != kind || header->status != parsed.values[kStatus] ||
          header->block != sender.block || header->packet <= sender.packet ||
          sender.camera->version() != sender.version) {
        return;
      }
      parsed.values[kPacket] = header->packet;
      if (!locate(*header, next->head) || !coalescer.take()) return;
      sender.packet = header->packet;
    }
  }

  Sender& sender_of(const Flow& flow) {
    return senders_.of(flow, [&] {
      const std::scoped_lock lock(shared_->mutex);
      return Sender{shared_->cameras.of(flow, [] { return std::make_shared<Camera>(); }), {}};
    });
  }

  [[gnu::noinline]] ParseResult read_other(const Header& header, const Datagram& datagram,
                                           ParsedHeader& parsed) {
    if (const char* cure = cure_for(header.kind);
        cure != nullptr && (header.status & ~kResent) == 0)
      return parsed.because(ParseResult::failed_check, cure);
    if (const auto leader = header.leader(datagram.head, wanted_)) {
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
    if (check.takes_chunks(leader)) {
      leader.has_chunks = false;
      leader.image.reset();
    }
    const bool checked = image_bytes_ != 0 && is_accepted(parsed.values);
    const bool fits = !checked || check.admits(leader, whole_frames_ ? 0 : datagram.flow.port);
    const Camera::Consequence consequence =
        sender_of(datagram.flow).camera->on_leader(block, leader, fits, datagram.time);
    if (!fits || consequence.suspect) {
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

    const Leader& leader = known.leader;
    const Trailer trailer = header.trailer(datagram.head, leader.origin.part);
    const std::uint64_t lines = trailer.lines;
    const std::uint64_t height =
        leader.image ? leader.image->height : shared_->check.lines().value_or(lines);
    // The trailer's number shows an overrun even if the packets beyond the image were lost.
    const std::uint64_t last =
        continues && header.packet > 1 ? std::uint64_t{header.packet - 2} * sender.full : 0;
    const std::uint64_t end = leader.origin.start + image_bytes_;
    const bool overrun = last >= end && sender.camera->overruns(known, last, last + 1, end);
    const bool differs = (lines != 0 && lines != height) ||
                         trailer.part_type != leader.origin.part_type ||
                         trailer.part_bytes != leader.part_bytes;
    std::uint64_t sent =
        lines != 0 && lines < height ? lines * image_bytes_ / height : image_bytes_;
    if (trailer.part_bytes != 0) sent = std::min(sent, trailer.part_bytes);
    if (overrun || known.standing == Standing::refused || known.standing == Standing::doubted ||
        (!announced && differs)) {
      parsed.valid_bytes = 0;
    } else if (sent < image_bytes_) {
      parsed.valid_bytes = end_of_lines(sent, parsed);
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
    if (standing == Standing::unannounced && (of_part_ || wanted_.chunk_at != 0)) {
      return parsed.because(ParseResult::filtered,
                            "no GVSP leader has come yet to say where its block has the image");
    }
    if (of_part_ != sender.known.leader.origin.part.has_value()) {
      return parsed.because(ParseResult::failed_check,
                            "only one of it and the latest leader is of the multi-part format");
    }
    return of_part_ ? follow_part(sender, parsed) : follow_data(sender, parsed);
  }

  /// Takes a packet of a multi-part block, which says itself where it belongs.
  ParseResult follow_part(Sender& sender, ParsedHeader& parsed) const {
    const auto& [standing, leader] = sender.known;
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const PartHeader place =
        PartHeader::of(&head_[static_cast<std::size_t>(parsed.payload_at) - PartHeader::kBytes]);
    if (place.part != leader.origin.part)
      return parsed.because(ParseResult::filtered, "it belongs to part {} of its block",
                            place.part);
    if (standing == Standing::doubted) return refuse_doubted(parsed);
    const std::uint64_t offset = parsed.values[kOffset] = place.offset - leader.origin.start;
    // Only the block's own leader can show that what follows the part is no more of the image.
    if (place.offset < leader.origin.start ||
        (offset >= leader.part_bytes && standing != Standing::announced)) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::outside_frame,
                            "it is at byte {} of its block, but the latest leader gives its part "
                            "{} bytes from byte {}",
                            place.offset, leader.part_bytes, leader.origin.start);
    }
    const std::uint64_t end = leader.image_bytes_in_part();
    if (offset >= end) return beyond_image(parsed);
    parsed.payload_size = std::min<std::uint64_t>(size, end - offset);
    parsed.provisional = sender.provisional = true;
    return ParseResult::fragment;
  }

  /// Takes an ordinary data packet, whose place follows from its number.
  ParseResult follow_data(Sender& sender, ParsedHeader& parsed) const {
    const Standing standing = sender.known.standing;
    const std::uint64_t start = sender.known.leader.origin.start;
    const std::uint64_t end = start + image_bytes_;
    const std::uint64_t before = parsed.values[kPacket] - 1;
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    const std::uint32_t full = sender.camera->full_size(before, size, end);
    const std::uint64_t at = parsed.values[kOffset] = before * full;
    if (full == 0) {
      return parsed.because(ParseResult::filtered,
                            "it may be an image's last packet, and no full one has come yet");
    }
    if (image_bytes_ == 0) return ParseResult::fragment;
    if (size == full) {
      sender.full = sender.plain_size = full;
      sender.plain_end = image_bytes_ - std::min(full, image_bytes_);
    }
    // A stream without leaders has no trailers to wait for, unless its blocks may be too large.
    sender.provisional = standing != Standing::unannounced || sender.camera->has_overrun();
    parsed.provisional = sender.provisional || at + size > end;
    // A camera may end an image early, and then its trailer gives the height.
    const bool may_be_short =
        standing == Standing::announced && sender.known.leader.image && sender.full == full;
    if (at + size >= end) {
      if (const ParseResult result = check_end_of_image(sender, at, end, parsed);
          result != ParseResult::fragment) {
        return result;
      }
    } else if (size != full && !may_be_short) {
      if (standing == Standing::presumed || standing == Standing::doubted) parsed.valid_bytes = 0;
      return parsed.because(ParseResult::failed_check,
                            "it ends an image of {} bytes, but frame.shape and frame.dtype make {}",
                            at + size - std::min(start, at + size), image_bytes_);
    }
    if (at + size <= start)
      return parsed.because(ParseResult::filtered, "its data lies before the image's chunk");
    // Other chunks may come before the image, and padding or chunks after it.
    const std::uint64_t from = std::max(at, start);
    parsed.values[kOffset] = from - start;
    parsed.payload_at += from - at;
    parsed.payload_size = std::min(at + size, end) - from;
    return ParseResult::fragment;
  }

  static ParseResult refuse_doubted(ParsedHeader& parsed) {
    parsed.valid_bytes = 0;
    return parsed.because(ParseResult::failed_check,
                          "its leader was lost, and the latest one did not fit the frame");
  }
  static ParseResult beyond_image(ParsedHeader& parsed) {
    return parsed.because(ParseResult::filtered, "its data lies beyond the end of the image");
  }

  /// Checks a packet at byte `at` of its block, which reaches the image's `end` or lies beyond it.
  ParseResult check_end_of_image(Sender& sender, std::uint64_t at, std::uint64_t end,
                                 ParsedHeader& parsed) const {
    const Camera::Known& known = sender.known;
    const std::uint64_t reach = at + static_cast<std::uint32_t>(parsed.payload_size);
    if (known.standing == Standing::doubted) return refuse_doubted(parsed);
    if (sender.camera->overruns(known, at, reach, end)) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::outside_frame,
                            "its block has at least {} bytes, but frame.shape and frame.dtype make "
                            "{}, and no leader has announced chunks to explain that",
                            reach, image_bytes_);
    }
    const std::uint64_t start = known.leader.origin.start;
    if (known.leader.has_chunks && (!known.leader.image || start != 0) &&
        !sender.camera->chunk_fits(tag_fits(Wide{start} - at, parsed))) {
      parsed.valid_bytes = 0;
      return parsed.because(ParseResult::outside_frame,
                            "its block has no chunk of {} bytes, which frame.shape and frame.dtype "
                            "make, at byte {}; if other chunks come first, set layout.chunk_at",
                            image_bytes_, start);
    }
    return at < end ? ParseResult::fragment : beyond_image(parsed);
  }

  /// A chunk is followed by its id and its length, which is all that shows an image's size if the
  /// leader does not. The chunk starts at `start` of this packet's payload. There is no answer if
  /// the length is in another packet.
  [[nodiscard]] std::optional<bool> tag_fits(Wide start, const ParsedHeader& parsed) const {
    const std::uint64_t padded = (std::uint64_t{image_bytes_} + 3) / 4 * 4;
    const Wide at = parsed.payload_at + start + padded + 4;
    if (at < parsed.payload_at || at + 4 > head_.size()) return std::nullopt;
    const auto length = load_big<std::uint32_t>(&head_[static_cast<std::size_t>(at)]);
    const auto fits = [&](std::uint32_t bytes) { return bytes >= image_bytes_ && bytes <= padded; };
    return fits(length) || fits(__builtin_bswap32(length));
  }

  Expression position_;
  Wanted wanted_;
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
  bool of_part_ = false;
};

}  // namespace
}  // namespace gvsp

LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended,
                       const std::vector<std::uint64_t>& shape, const gvsp::Wanted& wanted) {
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
  // Headers in a GPU's memory are fetched, so a leader is read no further than it has to be.
  constexpr std::uint32_t kPartsSearched = 2;
  const std::uint32_t parts = wanted.part ? *wanted.part + 1U : kPartsSearched;
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<gvsp::Reader>(final_spec, frame_bytes, extended, shape,
                                                       wanted);
               },
               gvsp::kStandardBytes,
               gvsp::kExtendedBytes + gvsp::kShortestLeader + parts * gvsp::kLeaderPartBytes};
  return spec;
}

}  // namespace headrace
