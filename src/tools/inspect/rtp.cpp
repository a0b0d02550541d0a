#include "tools/inspect/rtp.hpp"

#include <fmt/format.h>

#include "presets/rfc4175/rtp_header.hpp"

namespace headrace::inspect {
namespace {

bool has_marker(const Sample* packet) { return load<std::uint8_t>(&packet->head[1]) >= 0x80; }

/// The flags, the payload type and the source, which a stream keeps.
std::pair<unsigned, std::uint32_t> rtp_kind_of(const Sample& packet) {
  return {load_big<std::uint16_t>(packet.head.data()) & 0xff7fU,
          load_big<std::uint32_t>(&packet.head[8])};
}

}  // namespace

std::optional<RtpStream> RtpStream::of(const Samples& samples) {
  constexpr std::size_t kMinPackets = 8;
  ValueCounts<std::pair<unsigned, std::uint32_t>> kinds;
  for (const Sample* sample : samples) {
    if (rtp::Header::is_media(sample->head)) kinds.add(rtp_kind_of(*sample), sample->size);
  }
  const auto kind = kinds.mode();
  RtpStream stream{matching_majority(samples, [&](const Sample& sample) {
    return rtp::Header::is_media(sample.head) && rtp_kind_of(sample) == kind;
  })};
  const Samples& packets = stream.packets;
  for (std::size_t i = 1; i < packets.size(); ++i) {
    const auto rise = [&]<typename T>(T /*type*/, std::size_t at) {
      return static_cast<T>(load_big<T>(&packets[i]->head[at]) -
                            load_big<T>(&packets[i - 1]->head[at]));
    };
    if (rise(std::uint16_t{}, 2) == 1)
      stream.steps.push_back({packets[i - 1], rise(std::uint32_t{}, 4)});
  }
  const unsigned flags = kind.first >> 8U;
  // With the padding bit, each packet says for itself where its payload ends.
  if (packets.size() < kMinPackets || fraction(stream.steps.size(), packets.size()) < 0.6 ||
      (flags & 0x20U) != 0) {
    return std::nullopt;
  }
  const std::uint32_t fixed = 12 + 4 * (flags & 0xfU);
  const auto header_of = [&](const Sample* packet) {
    const bool extended = (flags & 0x10U) != 0 && fixed + 4 <= packet->size;
    return extended ? fixed + 4 + 4 * load_big<std::uint16_t>(&packet->head[fixed + 2]) : fixed;
  };
  stream.header_bytes = header_of(packets.front());
  stream.payload_type = kind.first & 0x7fU;
  stream.has_other_packets = packets.size() < samples.size();
  const bool alike = std::ranges::all_of(packets, [&](const Sample* packet) {
    return header_of(packet) == stream.header_bytes && packet->size > stream.header_bytes;
  });
  return alike ? std::optional(stream) : std::nullopt;
}

bool RtpStream::is_continuous() const {
  const auto rises =
      std::ranges::count_if(steps, [](Step step) { return step.ticks - 1 < 0xffff; });
  return fraction(static_cast<std::size_t>(rises), steps.size()) > 0.9;
}

Guess RtpStream::declare(std::string summary, const std::vector<std::string>& fields) const {
  Guess guess{.summary = std::move(summary), .layout = {{"fields:", ""}}, .is_known_format = true};
  for (const std::string& field : fields) guess.layout.push_back({"  " + field, ""});
  if (has_other_packets) {
    guess.layout.push_back({"  payload_type: {at: 1, type: u8, bits: 7}", ""});
    guess.layout.push_back({fmt::format("accept: {{payload_type: {}}}", payload_type), ""});
  }
  guess.layout.push_back({fmt::format("payload: {{at: {}}}", header_bytes), ""});
  return guess;
}

std::optional<Guess> guess_marked_frames(const RtpStream& stream) {
  std::size_t changes = 0;
  std::size_t ends = 0;
  std::size_t markers = 0;
  for (const auto& [from, ticks] : stream.steps) {
    changes += ticks != 0 ? 1 : 0;
    markers += has_marker(from) ? 1 : 0;
    ends += ticks != 0 && has_marker(from) ? 1 : 0;
  }
  if (ends < 2 || fraction(ends, std::max(changes, markers)) < 0.9) return std::nullopt;

  std::map<std::uint32_t, std::size_t> by_timestamp;
  for (const Sample* packet : stream.packets)
    by_timestamp[load_big<std::uint32_t>(&packet->head[4])] += packet->size - stream.header_bytes;
  ValueCounts<std::size_t> lengths;
  for (const auto& [timestamp, bytes] : by_timestamp) lengths.add(bytes);
  const std::size_t longest = lengths.all().rbegin()->first;
  // The capture may cut its first and last frames short.
  const bool vary =
      lengths.weight(longest) + 2 < by_timestamp.size() || lengths.weight(longest) < 2;

  Guess guess = stream.declare(
      fmt::format("RTP of payload type {}, in frames that end on a marker", stream.payload_type),
      {"marker: {at: 1, type: u8, shift: 7}", "count: {at: 2, type: u16be}"});
  guess.shape = {vary ? 2 * longest : longest};
  guess.shape_comment = vary ? "Guess: twice the longest frame. The field `bytes` has each length."
                             : "Guess: the length of the frames in the capture.";
  guess.dtype_comment = "The payloads as they are, with any header that their codec adds.";
  guess.layout.push_back({"sequence: count", ""});
  guess.layout.push_back({"ends_frame: {marker: 1}", ""});
  return guess;
}

}  // namespace headrace::inspect
