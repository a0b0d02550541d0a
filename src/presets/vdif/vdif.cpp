#include "presets/vdif/vdif.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "layout/coalesce.hpp"
#include "presets/vdif/vdif_header.hpp"

namespace headrace {
namespace vdif {
namespace {

enum FieldIndex : std::uint8_t {
  kSeconds = LayoutSpec::kBuiltIn,
  kNumber,
  kReferenceEpoch,
  kStation,
  kThread,
  kComplex,
  kBits,
  kChannels,
  kSetup,
  kFrame,
  kOffset,
  kFrameSeconds,
  kFrameNumber,
};

std::string setup_text(const Header& header) {
  return fmt::format(
      "station {}, {} channel(s) of {}-bit {} samples, reference epoch {}, {} bytes a packet",
      header.station(), header.channels(), header.bits(), header.is_complex() ? "complex" : "real",
      header.reference_epoch(), header.packet_bytes());
}

class Reader final : public Format {
 public:
  Reader(const LayoutSpec& spec, std::uint32_t frame_bytes, VdifStream stream)
      : stream_(std::move(stream)),
        start_(stream_.vtp ? kVtpBytes : 0),
        part_bytes_(frame_bytes / std::max<std::size_t>(stream_.threads.size(), 1)),
        places_(spec.position.fields()[kOffset]) {
    parts_.fill(places_ || !stream_.threads.empty() ? kNoPart : 0);
    for (std::size_t part = 0; part < stream_.threads.size(); ++part)
      parts_.at(stream_.threads[part]) = static_cast<std::uint16_t>(part);
  }

  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>(*this);
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    if (datagram.head.size() < start_ + kLegacyHeaderBytes) return ParseResult::too_short;
    const Header header(&datagram.head[start_]);
    if (start_ + header.packet_bytes() != datagram.size)
      return refuse_length(datagram, header, parsed);
    if (header.is_invalid())
      return parsed.because(ParseResult::filtered, "its VDIF header marks the data as invalid");
    if (header.packet_bytes() <= header.bytes()) return ParseResult::too_short;
    header_ = header;
    parsed.values[kBits] = header.bits();
    parsed.values[kChannels] = header.channels();
    parsed.values[kSetup] = header.setup();
    parsed.payload_at = start_ + header.bytes();
    parsed.payload_size = header.packet_bytes() - header.bytes();
    return ParseResult::fragment;
  }

  ParseResult follow(ParsedHeader& parsed) override {
    if (parts_[header_.thread()] == kNoPart) {
      if (const ParseResult result = meet_thread(parsed); result != ParseResult::fragment)
        return result;
    }
    if (header_.number() >= stream_.frames_per_second) {
      return parsed.because(ParseResult::failed_check,
                            "it is VDIF frame {} of its second, but layout.frames_per_second is {}",
                            header_.number(), stream_.frames_per_second);
    }
    if (header_.setup() != setup_) {
      if (const ParseResult result = change_setup(parsed); result != ParseResult::fragment)
        return result;
    }
    place(header_, parsed.values);
    return ParseResult::fragment;
  }

  /// Takes packets whose headers differ from the first only in their time and their thread.
  void coalesce(Coalescer& coalescer, ParsedHeader& parsed) override {
    while (const Datagram* next = coalescer.next()) {
      const Header header(&next->head[start_]);
      if (header.setup() != setup_ || header.is_invalid() || parts_[header.thread()] == kNoPart ||
          header.number() >= stream_.frames_per_second) {
        return;
      }
      place(header, parsed.values);
      if (!coalescer.take()) return;
    }
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    const std::uint32_t size =
        wanted != 0 ? wanted : even_share(part_bytes_, kDefaultPayload, kLengthUnit);
    if (size % kLengthUnit != 0 || part_bytes_ % size != 0)
      reject("a VDIF payload is a multiple of 8 bytes, and must divide {} bytes", part_bytes_);
    return size;
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return start_ + kHeaderBytes;
  }
  /// Writes a header of version 1 without extended data. Unless `layout.accept` says otherwise, it
  /// states one channel of real 2-bit samples.
  void write(const Outgoing& packet) const override {
    constexpr std::uint64_t kVersion1 = 1U << 29U;
    const std::uint64_t bits = packet.values[kBits] != 0 ? packet.values[kBits] : 2;
    const std::uint64_t log_channels = std::bit_width(packet.values[kChannels] / 2);
    const std::uint64_t thread = stream_.threads.empty()
                                     ? packet.values[kThread]
                                     : stream_.threads[packet.position / part_bytes_];
    store(packet.header, start_ + 8,
          (kHeaderBytes + packet.size) / kLengthUnit | log_channels << 24U | kVersion1 |
              thread << 48U | (bits - 1) % 32 << 58U);
  }
  void write_counters(std::span<std::byte> header, const Place& packet) const override {
    if (stream_.vtp) store(header, 0, packet.number);
    if (!places_) return;
    const std::uint64_t count =
        (packet.frame * part_bytes_ + packet.position % part_bytes_) / packet.size;
    const std::uint64_t epoch = Header(&header[start_]).reference_epoch();
    store(header, start_,
          (count / stream_.frames_per_second & 0x3fffffffU) |
              count % stream_.frames_per_second << 32U | epoch << 56U);
  }

 private:
  static constexpr std::uint16_t kNoPart = UINT16_MAX;
  static constexpr std::array<std::byte, kLegacyHeaderBytes> kBlank{};

  /// What the readers of all receive threads must agree on.
  struct Shared {
    std::mutex mutex;
    std::optional<std::uint32_t> only_thread;
    std::optional<Header> latest;
    log::Throttle changes{{}, 3, 1min};
    std::uint32_t numbers_used = 0;
    bool warned_of_rate = false;
  };

  static void store(std::span<std::byte> header, std::size_t at, std::uint64_t words) {
    std::memcpy(&header[at], &words, sizeof words);
  }

  ParseResult refuse_length(const Datagram& datagram, const Header& header,
                            ParsedHeader& parsed) const {
    const std::uint32_t other = kVtpBytes - start_;
    if (datagram.head.size() >= other + kLegacyHeaderBytes &&
        other + Header(&datagram.head[other]).packet_bytes() == datagram.size) {
      return parsed.because(ParseResult::failed_check,
                            stream_.vtp
                                ? "its VDIF header has no prefix; remove layout.vtp"
                                : "8 bytes come before its VDIF header; set layout.vtp: true");
    }
    return parsed.because(ParseResult::failed_check,
                          "its VDIF header says {} bytes; is layout.preset right?",
                          header.packet_bytes());
  }

  ParseResult meet_thread(ParsedHeader& parsed) {
    const std::uint32_t thread = header_.thread();
    if (!stream_.threads.empty()) {
      return parsed.because(ParseResult::filtered, "its thread id, {}, is not in layout.threads",
                            thread);
    }
    const std::scoped_lock lock(shared_->mutex);
    const std::uint32_t first = shared_->only_thread.value_or(thread);
    if (first != thread) {
      return parsed.because(ParseResult::failed_check,
                            "its thread id is {1}, and the first was {0}. List the threads that "
                            "you want, as in layout.threads: [{0}, {1}]",
                            first, thread);
    }
    shared_->only_thread = thread;
    parts_.at(thread) = 0;
    return ParseResult::fragment;
  }

  /// The assembler takes a new setup for a restart, as it is the layout's epoch.
  ParseResult change_setup(ParsedHeader& parsed) {
    const auto size = static_cast<std::uint32_t>(parsed.payload_size);
    if (places_ && part_bytes_ % size != 0) {
      return parsed.because(ParseResult::failed_check,
                            "a thread's part of the frame ({} bytes) must be a whole number of its "
                            "payloads ({}); change frame.shape",
                            part_bytes_, size);
    }
    setup_ = header_.setup();
    payload_bytes_ = size;
    packets_in_part_ = std::max(part_bytes_ / size, 1U);
    first_packet_ = kNoPacket;
    const std::scoped_lock lock(shared_->mutex);
    if (shared_->latest && shared_->latest->setup() != setup_) {
      shared_->changes.warn(
          "the VDIF stream changes from ({}) to ({}), which counts as a restart. If two kinds "
          "arrive at once, choose one with layout.threads or layout.accept",
          setup_text(*shared_->latest), setup_text(header_));
    }
    shared_->latest = header_;
    return ParseResult::fragment;
  }

  /// A declared rate that is too high gives wrong times, and no packet contradicts it. Loss would
  /// not end several seconds at the same number.
  void begin_second(std::uint32_t second) {
    constexpr std::uint32_t kSecondsOfProof = 3;
    const bool is_next = std::exchange(second_, second) + 1 == second;
    const std::uint32_t used = std::exchange(numbers_used_, 0);
    const bool as_before = std::exchange(numbers_used_before_, used) == used;
    seconds_alike_ = is_next && as_before ? seconds_alike_ + 1 : 1;
    // Threads that share a stream may each get only some of the numbers.
    const std::scoped_lock lock(shared_->mutex);
    shared_->numbers_used = std::max(shared_->numbers_used, used);
    if (seconds_alike_ < kSecondsOfProof || shared_->numbers_used == stream_.frames_per_second ||
        std::exchange(shared_->warned_of_rate, true)) {
      return;
    }
    log::warn(
        "the VDIF stream has {} frames in each second, but layout.frames_per_second is {}, so "
        "frames seem to be missing and their times are wrong; correct that key",
        shared_->numbers_used, stream_.frames_per_second);
  }

  /// Sets the fields that locate a packet. It divides only when the frame changes.
  void place(const Header& header, FieldValues& values) {
    if (header.seconds() > second_) begin_second(header.seconds());
    numbers_used_ = std::max(numbers_used_, header.number() + 1);
    const std::uint32_t rate = stream_.frames_per_second;
    const std::uint64_t count = std::uint64_t{header.seconds()} * rate + header.number();
    if (count - first_packet_ >= packets_in_part_) {
      frame_ = count / packets_in_part_;
      first_packet_ = frame_ * packets_in_part_;
      frame_number_ = first_packet_ % rate;
      frame_seconds_ =
          unix_seconds(header.reference_epoch(), static_cast<std::uint32_t>(first_packet_ / rate));
    }
    values[kFrame] = frame_;
    values[kFrameSeconds] = frame_seconds_;
    values[kFrameNumber] = frame_number_;
    values[kOffset] = std::uint64_t{parts_[header.thread()]} * part_bytes_ +
                      (count - first_packet_) * payload_bytes_;
  }

  static constexpr std::uint64_t kNoPacket = 1ULL << 63U;

  VdifStream stream_;
  std::uint32_t start_;
  std::uint32_t part_bytes_;
  bool places_;  // It is false if the pipeline file has a position of its own.
  std::array<std::uint16_t, kThreadIds> parts_{};  // The part of the frame for each thread id.
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  Header header_{kBlank.data()};

  std::uint32_t second_ = 0;
  std::uint32_t numbers_used_ = 0;  // One more than the highest number in that second.
  std::uint32_t numbers_used_before_ = 0;
  std::uint32_t seconds_alike_ = 0;

  // These belong to the latest accepted packet. No such packet has the setup 0.
  std::uint64_t setup_ = 0;
  std::uint32_t payload_bytes_ = 0;
  std::uint32_t packets_in_part_ = 1;
  std::uint64_t frame_ = 0;
  std::uint64_t first_packet_ = kNoPacket;  // Counted in one thread, from the reference epoch.
  std::uint64_t frame_seconds_ = 0;
  std::uint64_t frame_number_ = 0;
};

Field bits_of_word(std::string name, std::uint32_t at, std::uint32_t shift, std::uint32_t bits) {
  return {std::move(name), at, 4, std::endian::little, shift, bits};
}

}  // namespace
}  // namespace vdif

LayoutSpec vdif_layout(std::uint32_t frame_bytes, const VdifStream& stream) {
  using vdif::bits_of_word;
  const std::size_t parts = std::max<std::size_t>(stream.threads.size(), 1);
  if (frame_bytes % (parts * vdif::kLengthUnit) != 0) {
    reject("a frame of {} bytes does not give each of {} thread(s) a multiple of 8 bytes",
           frame_bytes, parts);
  }
  const std::uint32_t start = stream.vtp ? vdif::kVtpBytes : 0;
  LayoutSpec spec;
  spec.add(bits_of_word("seconds", start, 0, 30));
  spec.add(bits_of_word("number", start + 4, 0, 24));
  spec.add(bits_of_word("reference_epoch", start + 4, 24, 6));
  spec.add(bits_of_word("station", start + 12, 0, 16));
  spec.add(bits_of_word("thread", start + 12, 16, 10));
  spec.add(bits_of_word("complex", start + 12, 31, 1));
  spec.add(Field::coded("bits", 6));
  spec.add(Field::coded("channels", 32));
  spec.epoch_field = spec.add(Field::coded("setup", 64));
  spec.add(Field::coded("frame", 64));
  spec.add(Field::coded("offset", 32));
  spec.add(Field::coded("frame_seconds", 32));
  spec.add(Field::coded("frame_number", 24));
  if (stream.vtp) spec.add(Field::of_type("sequence", 0, "u64le"));
  spec.id = Expression::parse("frame", spec.fields);
  spec.position = Expression::parse("offset", spec.fields);
  spec.code = {[=](const LayoutSpec& final_spec) {
                 return std::make_unique<vdif::Reader>(final_spec, frame_bytes, stream);
               },
               start + vdif::kLegacyHeaderBytes, vdif::kVtpBytes + vdif::kLegacyHeaderBytes};
  return spec;
}

}  // namespace headrace
