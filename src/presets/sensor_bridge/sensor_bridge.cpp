#include "presets/sensor_bridge/sensor_bridge.hpp"

#include <algorithm>
#include <chrono>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "layout/coalesce.hpp"
#include "presets/sensor_bridge/run_table.hpp"

namespace headrace {
namespace sensor_bridge {
namespace {

enum FieldIndex : std::uint8_t {
  kQueuePair = LayoutSpec::kBuiltIn,
  kFrame,
  kOffset,
  kRun,
  // These come from the metadata.
  kFrameNumber,
  kStartSeconds,
  kStartNanoseconds,
  kEndSeconds,
  kEndNanoseconds,
  kFlags,
  kCrc,
  kPage
};

// `send` writes to a ring of pages from address 0, with the largest payload that RoCE allows.
constexpr std::uint32_t kLargestPathMtu = 4096;
constexpr std::uint64_t kPagesToSend = 4;
constexpr std::uint32_t kQueuePairToSend = 2;  // The numbers below it are for management.

/// The immediate value has the sequence number above the page, which has 12 bits or 8.
std::uint32_t page_in(std::uint32_t immediate, std::uint32_t sequence) {
  return immediate & (immediate >> 12U == (sequence & 0xfffffU) ? 0xfffU : 0xffU);
}

/// Reads a Sensor Bridge's packets. A FrameTracker decides where each belongs.
class Reader final : public Format {
 public:
  explicit Reader(std::uint32_t frame_bytes) : frame_bytes_(frame_bytes), runs_(frame_bytes) {}

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  void begin_run() override { runs_.clear(); }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    const Bytes head = datagram.head;
    const std::optional<Write> write = Write::of(head, datagram.size);
    if (!write) {
      return parsed.because(ParseResult::failed_check,
                            "it is no whole RoCEv2 write with the opcode 0x2A or 0x2B; is "
                            "layout.preset right?");
    }
    write_ = *write;
    time_ = datagram.time;
    connection_ = {datagram.flow, load_big<std::uint32_t>(&head[kQueuePairAt]) & kLow24,
                   load_big<std::uint32_t>(&head[kKeyAt])};
    parsed.payload_at = write_.ends_frame ? kEndHeaderBytes : kDataHeaderBytes;
    if (!write_.ends_frame) return ParseResult::fragment;
    if (head.size() < write_.metadata_at() + kUsedMetadataBytes) {
      return parsed.because(ParseResult::failed_check,
                            "its metadata follows {} bytes of data, where this source does not let "
                            "the CPU read it; receive whole packets into host memory",
                            write_.size);
    }
    const std::byte* const metadata = &head[write_.metadata_at()];
    length_ = load_big<std::uint64_t>(metadata + kBytesWrittenAt);
    FieldValues& values = parsed.values;
    values[kFrameNumber] = load_big<std::uint16_t>(metadata + kFrameNumberAt);
    values[kStartSeconds] = load_big<std::uint64_t>(metadata + kStartTimeAt);
    values[kStartNanoseconds] = load_big<std::uint32_t>(metadata + kStartTimeAt + 8);
    values[kEndSeconds] = load_big<std::uint64_t>(metadata + kEndTimeAt);
    values[kEndNanoseconds] = load_big<std::uint32_t>(metadata + kEndTimeAt + 8);
    values[kFlags] = load_big<std::uint32_t>(metadata + kFlagsAt);
    values[kCrc] = load_big<std::uint32_t>(metadata + kCrcAt);
    values[kPage] = page_in(load_big<std::uint32_t>(&head[kImmediateAt]), write_.sequence);
    return ParseResult::fragment;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    FieldValues& values = parsed.values;
    const auto number = static_cast<std::uint16_t>(values[kFrameNumber]);
    const auto [fate, id, offset] =
        runs_.offer(connection_, write_.sequence, [&](FrameTracker& tracker) {
          return write_.ends_frame ? tracker.add_end(write_, time_, length_, number)
                                   : tracker.add_data(write_, time_);
        });
    if (const Connection* rival = runs_.rival(time_)) {
      return parsed.because(ParseResult::failed_check,
                            "it is for queue pair {}, while another stream sends to queue pair {}; "
                            "choose one by `queue_pair` or `sender` in layout.accept",
                            connection_.queue_pair, rival->queue_pair);
    }
    values[kRun] = runs_.current().epoch;
    values[kFrame] = id;
    values[kOffset] = offset;
    if (fate != Fate::placed) return refuse(fate, parsed);
    if (write_.ends_frame) return end_frame(offset, parsed);
    parsed.payload_size = std::min(write_.size, frame_bytes_ - offset);
    return ParseResult::fragment;
  }

  /// Takes data packets that differ from the first only by the next sequence number and address.
  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    if (write_.ends_frame) return;
    FrameTracker& tracker = runs_.current().tracker;
    const std::byte* const first = coalescer.first().head.data();
    const auto opcode_to_queue_pair = load<std::uint64_t>(first);
    const auto key_and_length = load<std::uint64_t>(first + kKeyAt);
    std::uint32_t sequence = write_.sequence;
    std::uint64_t address = write_.address;
    std::uint32_t taken = 0;
    for (const std::uint32_t room = tracker.room_after(write_); taken < room; ++taken) {
      const Datagram* next = coalescer.next();
      if (next == nullptr) break;
      const std::byte* const head = next->head.data();
      address += write_.size;
      parsed.values[kOffset] += write_.size;
      if (load<std::uint64_t>(head) != opcode_to_queue_pair ||
          load<std::uint64_t>(head + kKeyAt) != key_and_length ||
          ((load_big<std::uint32_t>(head + kSequenceAt) ^ ++sequence) & kLow24) != 0 ||
          load_big<std::uint64_t>(head + kAddressAt) != address || !coalescer.take()) {
        break;
      }
    }
    if (taken == 0) return;
    tracker.advance(taken);
    runs_.count(taken);
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    if (wanted % kAlignment != 0)
      reject("a Sensor Bridge's payloads are multiples of {} bytes", kAlignment);
    return wanted != 0 ? wanted : kLargestPathMtu;
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return kDataHeaderBytes;
  }
  void write(const Outgoing& packet) const override {
    write_header(packet.header.data(), kDataOpcode, packet.size);
  }
  void write_counters(std::span<std::byte> header, const Place& packet) const override {
    store_big(&header[kSequenceAt], static_cast<std::uint32_t>(packet.number & kLow24));
    store_big(&header[kAddressAt], page_address(packet.frame) + packet.position);
  }

  [[nodiscard]] std::uint32_t end_packet_bytes() const override {
    return kEndHeaderBytes + kMetadataBytes + kIcrcBytes;
  }
  void write_end(std::span<std::byte> packet, const Place& place) const override {
    write_header(packet.data(), kEndOpcode, kMetadataBytes);
    write_counters(packet, {place.frame, place.number, round_up(frame_bytes_, kAlignment), 0});
    const auto sequence = static_cast<std::uint32_t>(place.number & kLow24);
    store_big(&packet[kImmediateAt],
              sequence << 12U | static_cast<std::uint32_t>(place.frame % kPagesToSend));
    std::byte* const metadata = &packet[kEndHeaderBytes];
    store_big(metadata + kMetadataSequenceAt, sequence);
    store_big<std::uint64_t>(metadata + kBytesWrittenAt, frame_bytes_);
    store_big(metadata + kFrameNumberAt, static_cast<std::uint16_t>(place.frame));
    const auto time = std::chrono::system_clock::now().time_since_epoch();
    for (const std::uint32_t at : {kStartTimeAt, kEndTimeAt}) {
      store_big(metadata + at, static_cast<std::uint64_t>(time / 1s));
      store_big(metadata + at + 8, static_cast<std::uint32_t>(time % 1s / 1ns));
    }
  }

 private:
  using Fate = FrameTracker::Fate;

  ParseResult refuse(Fate fate, ParsedHeader& parsed) {
    if (fate == Fate::unplaced) {
      return parsed.because(ParseResult::filtered,
                            "its frame began before the relay did, or it came too late");
    }
    parsed.valid_bytes = 0;
    // Joining a stream or losing packets explains a few such frames, but not one after another.
    constexpr std::uint64_t kMostRefutedByChance = 8;
    if (fate == Fate::refuted && ++refuted_in_a_row_ > kMostRefutedByChance) {
      return parsed.because(
          ParseResult::failed_check,
          "its metadata counts {} bytes, which the addresses and sequence numbers "
          "of its frame contradict, as in the frames before; is it from a Sensor "
          "Bridge?",
          length_);
    }
    if (fate == Fate::refuted) {
      return parsed.because(ParseResult::filtered,
                            "its metadata shows that the start of its frame was missed");
    }
    if (write_.ends_frame && !warned_->too_long.exchange(true)) {
      log::warn(
          "the Sensor Bridge sent a frame of {} bytes, but frame.shape and frame.dtype make {}; no "
          "frame that long is complete until you enlarge them",
          length_, frame_bytes_);
    }
    return parsed.because(ParseResult::failed_check,
                          "its frame has more than {} bytes; check frame.shape and frame.dtype",
                          frame_bytes_);
  }

  ParseResult end_frame(std::uint32_t offset, ParsedHeader& parsed) {
    refuted_in_a_row_ = 0;
    if (length_ < frame_bytes_ && (parsed.values[kFlags] & kEndedEarly) == 0 &&
        !warned_->too_short.exchange(true)) {
      log::warn(
          "the Sensor Bridge sent a frame of {} bytes that it did not mark as ended early, but "
          "frame.shape and frame.dtype make {}. Shorter frames are padded with zeros; if all "
          "should be full, correct those keys",
          length_, frame_bytes_);
    }
    parsed.frame_length = static_cast<std::uint32_t>(length_);
    if (write_.size == 0) return parsed.because(ParseResult::filtered, "it has only metadata");
    parsed.payload_size = length_ - offset;
    return ParseResult::fragment;
  }

  [[nodiscard]] std::uint64_t page_address(std::uint64_t frame) const {
    return frame % kPagesToSend * (round_up(frame_bytes_, kAlignment) + kMetadataBytes);
  }
  static void write_header(std::byte* header, std::uint8_t opcode, std::uint32_t length) {
    constexpr std::uint16_t kDefaultPartition = 0xffff;
    store_big(header, opcode);
    store_big(header + kPartitionKeyAt, kDefaultPartition);
    store_big(header + kQueuePairAt, kQueuePairToSend);
    store_big(header + kLengthAt, length);
  }

  struct Warned {
    std::atomic<bool> too_long{false};
    std::atomic<bool> too_short{false};
  };

  std::uint32_t frame_bytes_;
  RunTable runs_;
  std::uint64_t refuted_in_a_row_ = 0;
  std::shared_ptr<Warned> warned_ = std::make_shared<Warned>();
  // What `read` found in the latest packet.
  Write write_{};
  Connection connection_;
  Time time_;
  std::uint64_t length_ = 0;
};

}  // namespace
}  // namespace sensor_bridge

LayoutSpec sensor_bridge_layout(std::uint32_t frame_bytes) {
  namespace bridge = sensor_bridge;
  LayoutSpec spec;
  spec.add({"queue_pair", bridge::kQueuePairAt, 4, std::endian::big, 0, 24});
  spec.add(Field::coded("frame", 48));
  spec.add(Field::coded("offset", 32));
  spec.epoch_field = spec.add(Field::coded("run", 64));
  const auto add_metadata = [&](const char* name, std::uint32_t bits) {
    const std::size_t index = spec.add(Field::coded(name, bits));
    spec.fields[index].rule = Field::Rule::last;
    return index;
  };
  spec.keep = {add_metadata("frame_number", 16), add_metadata("start_seconds", 64),
               add_metadata("start_nanoseconds", 32), add_metadata("end_seconds", 64),
               add_metadata("end_nanoseconds", 32)};
  add_metadata("flags", 32);
  add_metadata("crc", 32);
  add_metadata("page", 12);
  spec.id = Expression::parse("frame", spec.fields);
  spec.position = Expression::parse("offset", spec.fields);
  spec.trailer = bridge::kIcrcBytes;
  spec.code = {[=](const LayoutSpec&) { return std::make_unique<bridge::Reader>(frame_bytes); },
               bridge::kDataHeaderBytes, bridge::kEndHeaderBytes + bridge::kUsedMetadataBytes};
  spec.code.needs_order = true;
  spec.code.counts_from_first = true;
  spec.code.ends_frames = true;
  spec.keep_length();
  return spec;
}

}  // namespace headrace
