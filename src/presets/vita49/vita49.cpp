#include <algorithm>
#include <map>
#include <mutex>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "layout/coalesce.hpp"
#include "presets/vita49/vita49.hpp"
#include "presets/vita49/vita_signal.hpp"
#include "presets/vita49/vita_stream.hpp"

namespace headrace {
namespace vita {
namespace {

enum FieldIndex : std::uint8_t {
  kSequence = LayoutSpec::kBuiltIn,
  kStreamId,
  kType,
  kCount,
  kClassId,
  kSeconds,
  kFraction,
  kFrame,
  kOffset,
};

constexpr std::uint32_t kMaxPacketsInLinkFrame = 256;
// An Ethernet frame may be padded.
constexpr std::uint32_t kMaxPadding = 64;

class Reader final : public Format {
 public:
  Reader(const LayoutSpec& spec, std::uint32_t frame_bytes, std::vector<std::uint32_t> streams,
         const SignalFields& signal)
      : streams_(std::move(streams)),
        signal_(signal.for_stream(spec)),
        part_bytes_(frame_bytes / std::max<std::size_t>(streams_.size(), 1)),
        tells_streams_apart_(spec.counts == Numbering::Counts::frames),
        chooses_type_(std::ranges::count(spec.accept, kType, &LayoutSpec::Accept::field) > 0) {}

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  void begin_run() override {
    const std::shared_ptr<Shared> ended = shared_;
    const std::scoped_lock lock(ended->mutex);
    if (!ended->next) ended->next = std::make_shared<Shared>();
    shared_ = ended->next;
    known_.clear();
    latest_ = nullptr;
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    const std::optional<std::uint32_t> link_bytes = link_frame_bytes(datagram.head);
    start_ = link_bytes ? std::max(parsed.record_at, kLinkHeaderBytes) : 0;
    const Bytes head = datagram.head.subspan(std::min<std::size_t>(start_, datagram.head.size()));
    const auto header = Header::of(head);
    if (!header && parsed.record_at != 0 && datagram.head.size() < datagram.size) {
      return parsed.because(ParseResult::failed_check,
                            "its link frame (VRL) has several packets, but the CPU can read only "
                            "its first {} bytes; stop splitting headers from data",
                            datagram.head.size());
    }
    if (!header) return ParseResult::too_short;
    const std::uint32_t stated = link_bytes.value_or(header->packet_bytes);
    const bool fits = stated <= datagram.size && stated + kMaxPadding >= datagram.size;
    if (link_bytes) {
      const std::uint32_t end = start_ + header->packet_bytes;
      if (!fits || header->packet_bytes < header->bytes || end + kLinkTrailerBytes > stated) {
        return parsed.because(ParseResult::failed_check,
                              "its link frame (VRL) says {} bytes, and has a packet of {} bytes at "
                              "byte {}",
                              stated, header->packet_bytes, start_);
      }
      if (end + kLinkTrailerBytes < stated) parsed.next_record = end;
    }
    if (header->is_signal_context() && fits) {
      signal_.add_context(*header,
                          head.first(std::min<std::size_t>(header->packet_bytes, head.size())));
    }
    // Extension data has a count of its own.
    if (!header->is_data() || (header->type >= 2 && !chooses_type_))
      return parsed.because(
          ParseResult::filtered,
          "it is not VITA signal data; for extension data, set layout.accept: {{type: 3}}");
    if (!fits) {
      return parsed.because(ParseResult::failed_check,
                            "its VITA header says {} bytes; is layout.preset right?",
                            header->packet_bytes);
    }
    header_ = *header;
    flow_ = datagram.flow;
    arrival_ = datagram.time;
    FieldValues& values = parsed.values;
    values[kStreamId] = header_.stream_id;
    values[kType] = header_.type;
    values[kCount] = header_.count;
    values[kClassId] = header_.class_id;
    values[kSeconds] = header_.seconds.value_or(0);
    values[kFraction] = header_.fraction;
    parsed.payload_at = start_ + header_.bytes;
    parsed.payload_size = Wide{header_.packet_bytes} - header_.bytes - header_.trailer_bytes;
    return parsed.payload_size > 0 ? ParseResult::fragment : ParseResult::too_short;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    const auto listed = std::ranges::find(streams_, header_.stream_id);
    if (!streams_.empty() && listed == streams_.end()) {
      return parsed.because(ParseResult::filtered, "its stream id, {}, is not in layout.streams",
                            header_.stream_id);
    }
    if (const ParseResult result = count(parsed); result != ParseResult::fragment) return result;
    if (header_.pad_bits % 8 != 0) {
      return parsed.because(ParseResult::failed_check,
                            "it has {} pad bits, so its samples end within a byte; set the radio "
                            "to send a number of samples in each packet that fills whole bytes",
                            header_.pad_bits);
    }
    signal_.set(header_, parsed.values);
    if (streams_.empty()) return ParseResult::fragment;
    const auto size = static_cast<std::uint64_t>(parsed.payload_size);
    if (part_bytes_ % size != 0) {
      return parsed.because(ParseResult::failed_check,
                            "a stream's part of the frame ({} bytes) must be a whole number of "
                            "its payloads ({}); change frame.shape",
                            part_bytes_, size);
    }
    const Wide byte = Wide{static_cast<std::int64_t>(parsed.values[kSequence])} * size;
    const Wide frame = floor_divide(byte, part_bytes_);
    parsed.values[kFrame] = static_cast<std::uint64_t>(frame);
    parsed.values[kOffset] =
        static_cast<std::uint64_t>(byte + (listed - streams_.begin() - frame) * part_bytes_);
    return ParseResult::fragment;
  }

  /// Takes packets whose headers differ from the first only by the usual step in count and time.
  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    const std::scoped_lock lock(latest_->mutex);
    FieldValues& values = parsed.values;
    // Another thread may have moved the stream on since the first packet.
    std::optional<Counter::Steady> steady = latest_->stream.steady(header_, flow_);
    if (!steady || steady->number != static_cast<std::int64_t>(values[kSequence])) return;
    const auto size = static_cast<std::uint64_t>(parsed.payload_size);
    std::uint64_t room = UINT64_MAX;
    if (!streams_.empty()) room = (part_bytes_ - values[kOffset] % part_bytes_) / size - 1;
    const Bytes first = coalescer.first().head;
    Header header = header_;
    Time arrival = arrival_;
    for (const Datagram* next = nullptr; room > 0 && (next = coalescer.next()) != nullptr; --room) {
      if (!header.read_counts(first, next->head, start_) || !steady->is_followed_by(header) ||
          !signal_.step(header.fraction, values)) {
        break;
      }
      ++values[kSequence];
      values[kCount] = header.count;
      values[kFraction] = header.fraction;
      if (!streams_.empty()) values[kOffset] += size;
      if (!coalescer.take()) break;
      steady->step(header);
      arrival = next->time;
    }
    latest_->stream.resume(*steady, arrival);
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    const std::uint32_t size = wanted != 0 ? wanted : even_share(part_bytes_, kDefaultPayload, 4);
    if (size % 4 != 0 || part_bytes_ % size != 0)
      reject("VITA payloads are whole 4-byte words, and must divide {} bytes", part_bytes_);
    return size;
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return kLongestHeader;
  }
  /// Writes a DIFI header, whose timestamp advances by a nanosecond for each byte of the stream.
  void write(const Outgoing& packet) const override {
    constexpr std::uint64_t kDifiClass = 0x006a621e00000000;
    store_big(&packet.header[4], streams_.empty()
                                     ? static_cast<std::uint32_t>(packet.values[kStreamId])
                                     : streams_[packet.position / part_bytes_]);
    store_big(&packet.header[8], kDifiClass);
  }
  void write_counters(std::span<std::byte> header, const Place& packet) const override {
    constexpr std::uint32_t kDataWithClassAndTimes = 0x18e00000;
    constexpr std::uint64_t kNanoseconds = 1'000'000'000;
    const std::uint32_t size = packet.size;
    const std::uint64_t number =
        streams_.empty() ? packet.number
                         : (packet.frame * part_bytes_ + packet.position % part_bytes_) / size;
    const std::uint64_t byte = number * size;
    const auto count = static_cast<std::uint32_t>(number % 16);
    store_big(header.data(), kDataWithClassAndTimes | count << 16U | (kLongestHeader + size) / 4);
    store_big(&header[16], static_cast<std::uint32_t>(byte / kNanoseconds));
    store_big(&header[20], byte % kNanoseconds * 1000);
  }

 private:
  /// Each stream has its own lock, so that threads meet only over a stream that they both receive.
  struct LockedStream {
    explicit LockedStream(std::int64_t first) : stream(first) {}

    std::mutex mutex;
    Stream stream;
  };
  /// The readers of all threads share this, so that their streams are numbered from one origin.
  struct Shared {
    std::mutex mutex;
    std::map<std::uint32_t, LockedStream> streams;
    std::uint32_t first_stream = 0;
    std::shared_ptr<Shared> next;  ///< The first reader to begin the next run makes it.
  };

  ParseResult count(ParsedHeader& parsed) {
    if (const auto known = known_.find(header_.stream_id); known != known_.end()) {
      latest_ = known->second;
      const std::scoped_lock lock(latest_->mutex);
      return number(parsed);
    }
    // A new stream gets its first packet under the shared lock, before another is aligned with it.
    const std::scoped_lock shared_lock(shared_->mutex);
    if (!shared_->streams.contains(header_.stream_id)) {
      if (const ParseResult result = add_stream(parsed); result != ParseResult::fragment)
        return result;
    }
    latest_ = known_[header_.stream_id] = &shared_->streams.at(header_.stream_id);
    const std::scoped_lock lock(latest_->mutex);
    return number(parsed);
  }

  ParseResult number(ParsedHeader& parsed) {
    const auto number = latest_->stream.number(header_, flow_, arrival_);
    if (!number) return parsed.because(ParseResult::filtered, "the stream's rate is not known yet");
    parsed.values[kSequence] = static_cast<std::uint64_t>(*number);
    return ParseResult::fragment;
  }

  ParseResult add_stream(ParsedHeader& parsed) {
    auto& streams = shared_->streams;
    if (streams.empty()) {
      shared_->first_stream = header_.stream_id;
      streams.try_emplace(header_.stream_id, 0);
      return ParseResult::fragment;
    }
    if ((streams_.empty() && !tells_streams_apart_) || streams.size() == kMaxStreams) {
      return parsed.because(ParseResult::failed_check,
                            "its stream id is {1}, and the first was {0}. Choose one with "
                            "layout.accept: {{stream_id: {1}}}, or join them with "
                            "layout.streams: [{0}, {1}]",
                            shared_->first_stream, header_.stream_id);
    }
    if (!streams_.empty() && header_.fraction_kind == Fraction::none) {
      log::warn(
          "VITA stream {} has no fine timestamps, so it is aligned with the others only by when "
          "its first packet came",
          header_.stream_id);
    }
    LockedStream& oldest = streams.at(shared_->first_stream);
    const std::scoped_lock lock(oldest.mutex);
    const auto first = oldest.stream.number_for_other_stream(header_);
    if (!first) return parsed.because(ParseResult::filtered, "the streams' rate is not known yet");
    streams.try_emplace(header_.stream_id, *first);
    return ParseResult::fragment;
  }

  std::vector<std::uint32_t> streams_;
  SignalFields signal_;
  std::uint64_t part_bytes_;
  bool tells_streams_apart_;  // The pipeline file has its own frame_id and position.
  bool chooses_type_;
  Header header_;
  std::uint32_t start_ = 0;  // Where the packet begins in its datagram.
  Flow flow_;
  Time arrival_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::map<std::uint32_t, LockedStream*> known_;  // The shared streams that this reader has seen.
  LockedStream* latest_ = nullptr;
};

}  // namespace
}  // namespace vita

LayoutSpec vita49_layout(std::uint32_t frame_bytes, const std::vector<std::uint32_t>& streams,
                         std::uint64_t sample_bits) {
  if (!streams.empty() && frame_bytes % streams.size() != 0)
    reject("a frame of {} bytes has no {} equal parts", frame_bytes, streams.size());
  LayoutSpec spec;
  spec.add(Field::coded("sequence", 64));
  spec.add(Field::coded("stream_id", 32));
  spec.add(Field::coded("type", 4));
  spec.add(Field::coded("count", 4));
  spec.add(Field::coded("class_id", 64));
  spec.add(Field::coded("seconds", 32));
  spec.add(Field::coded("fraction", 64));
  if (streams.empty()) {
    spec.counts = Numbering::Counts::packets;
    spec.id = Expression::parse("sequence", spec.fields);
  } else {
    spec.add(Field::coded("frame", 64));
    spec.add(Field::coded("offset", 32));
    spec.id = Expression::parse("frame", spec.fields);
    spec.position = Expression::parse("offset", spec.fields);
    spec.clock.row_bytes = static_cast<std::uint32_t>(frame_bytes / streams.size());
  }
  const vita::SignalFields signal(spec, streams, sample_bits);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<vita::Reader>(final_spec, frame_bytes, streams, signal);
               },
               4, vita::kLinkHeaderBytes + vita::kLongestHeader};
  spec.code.max_records = vita::kMaxPacketsInLinkFrame;
  spec.code.needs_order = true;
  spec.code.counts_from_first = true;
  return spec;
}

}  // namespace headrace
