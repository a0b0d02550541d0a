// What RTP audio's timestamps and samples reveal, without the session description that says it.

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "tools/inspect/rtp.hpp"

namespace headrace::inspect {
namespace {

enum PayloadType : std::uint8_t {
  kMuLaw = 0,
  kALaw = 8,
  kStereoL16 = 10,
  kMonoL16 = 11,
  kFirstDynamic = 96
};

/// The 16-bit value of each of G.711's codes, which have a sign, a segment and a step within it.
std::vector<int> g711_levels(bool a_law) {
  std::vector<int> levels;
  for (unsigned code = 0; code < 256; ++code) {
    const unsigned bits = code ^ (a_law ? 0x55U : 0x7fU);
    const unsigned segment = bits >> 4U & 7U;
    const unsigned middle = 2 * (bits & 15U) + 1;
    unsigned size = (4 * (32 + middle) << segment) - 132;
    if (a_law) size = segment == 0 ? 8 * middle : 4 * (32 + middle) << segment;
    levels.push_back(static_cast<int>(size) * (code >= 0x80 ? 1 : -1));
  }
  return levels;
}

/// For each byte that a tick has, its mean change from one tick to the next.
std::vector<double> roughness_of(const RtpStream& stream, std::uint32_t tick_bytes) {
  constexpr std::size_t kMaxPackets = 500;
  std::vector<double> roughness(tick_bytes);
  for (std::size_t i = 0; i < stream.packets.size(); i += stream.packets.size() / kMaxPackets + 1) {
    const Bytes payload = Bytes(stream.packets[i]->head).subspan(stream.header_bytes);
    for (std::size_t at = tick_bytes; at < payload.size(); ++at) {
      roughness[at % tick_bytes] += std::abs(static_cast<std::int8_t>(
          std::to_integer<int>(payload[at]) - std::to_integer<int>(payload[at - tick_bytes])));
    }
  }
  return roughness;
}

/// The high bytes of a sound change less than its low ones. Returns the bytes of a sample that
/// show this best, or nothing for silence and noise.
std::optional<std::uint32_t> sample_bytes_of_sound(const RtpStream& stream,
                                                   std::uint32_t tick_bytes) {
  const std::vector<double> roughness = roughness_of(stream, tick_bytes);
  double least = 0.7 * std::ranges::max(roughness);
  std::optional<std::uint32_t> best;
  for (const std::uint32_t bytes : {3U, 2U}) {
    double high = 0;
    for (std::uint32_t at = 0; at < tick_bytes; at += bytes) high = std::max(high, roughness[at]);
    if (tick_bytes % bytes != 0 || high >= least) continue;
    least = high;
    best = bytes;
  }
  return best;
}

/// Names the sample rate, if the capture's clock agrees with a usual one.
std::string rate_text(const RtpStream& stream) {
  const Sample& first = *stream.packets.front();
  const Sample& last = *stream.packets.back();
  const std::uint32_t ticks =
      load_big<std::uint32_t>(&last.head[4]) - load_big<std::uint32_t>(&first.head[4]);
  for (const double rate : {8e3, 16e3, 22050.0, 32e3, 44100.0, 48e3, 88200.0, 96e3, 192e3}) {
    if (std::abs(rate * in_seconds(last.time - first.time) / ticks - 1) < 0.03)
      return fmt::format(" at {:g} kHz", rate / 1000);
  }
  return "";
}

/// Sets the frame and the stages for `ticks` samples of each channel, and names the encoding.
std::string describe_samples(const RtpStream& stream, std::size_t ticks, std::uint32_t tick_bytes,
                             Guess& guess) {
  const unsigned type = stream.payload_type;
  const auto named = [&](std::string_view encoding, std::uint32_t channels) {
    return fmt::format("{} channel{} of {}", channels, channels == 1 ? "" : "s", encoding);
  };
  guess.shape = {ticks, tick_bytes};
  guess.shape_comment = "Samples and channels. A frame may have any number of samples.";
  guess.dtype_comment.clear();
  if (type == kMuLaw || type == kALaw) {
    guess.stages.push_back(
        {fmt::format("- {{type: convert, from: uint8, packing: big, dtype: int16, levels: {}}}",
                     g711_levels(type == kALaw)),
         ""});
    return named(type == kALaw ? "G.711 A-law" : "G.711 mu-law", tick_bytes);
  }
  const auto bytes = type < kFirstDynamic ? 2 : sample_bytes_of_sound(stream, tick_bytes);
  if (!bytes) {
    const std::uint32_t usual = tick_bytes % 3 == 0 ? 3 : 2;
    guess.shape = {ticks, tick_bytes / usual, usual};
    guess.shape_comment =
        "Guess: samples, channels, and the bytes of each, with the highest first.";
    guess.dtype_comment = "The bytes do not look like a sound, so they are not converted.";
    return "perhaps " + named(fmt::format("L{}", 8 * usual), tick_bytes / usual);
  }
  if (type >= kFirstDynamic) guess.dtype_comment = "Guess: the sound shows the size of a sample.";
  if (*bytes == 2) {
    guess.shape.back() /= 2;
    guess.dtype = DType::int16;
    guess.big_endian = true;
  } else {
    guess.shape_comment =
        "Samples, and 3 bytes for each channel. A frame may have any number of samples.";
    guess.stages.push_back({"- {type: convert, from: int24, packing: big, dtype: int32}", ""});
  }
  return named(fmt::format("L{}", 8 * *bytes), tick_bytes / *bytes);
}

}  // namespace

std::optional<Guess> guess_audio(const RtpStream& stream) {
  // The timestamp counts samples, so a packet has the same number of bytes for each tick.
  ValueCounts<std::uint32_t> ratios;
  ValueCounts<std::uint32_t> sizes;
  for (const auto& [from, ticks] : stream.steps) {
    const std::uint32_t size = from->size - stream.header_bytes;
    ratios.add(ticks != 0 && size % ticks == 0 ? size / ticks : 0);
    sizes.add(size);
  }
  const std::uint32_t tick_bytes = ratios.mode();
  if (tick_bytes == 0 || fraction(ratios.weight(tick_bytes), stream.steps.size()) < 0.9)
    return std::nullopt;
  const unsigned type = stream.payload_type;
  const bool fits = type >= kFirstDynamic
                        ? std::gcd(tick_bytes, 6U) > 1
                        : ((type == kMuLaw || type == kALaw) && tick_bytes == 1) ||
                              (type == kStereoL16 && tick_bytes == 4) ||
                              (type == kMonoL16 && tick_bytes == 2);
  if (!fits) return std::nullopt;

  const bool one_size = sizes.all().size() == 1;
  Guess guess = stream.declare(
      "", {one_size ? "count: {at: 2, type: u16be}" : "timestamp: {at: 4, type: u32be}"});
  guess.layout.push_back(one_size ? YamlLine{"sequence: count", ""}
                                  : YamlLine{fmt::format("byte_offset: timestamp * {}", tick_bytes),
                                             "The packets differ in size."});
  const std::size_t ticks = sizes.all().rbegin()->first / tick_bytes;
  guess.summary =
      "RTP audio, " + describe_samples(stream, ticks, tick_bytes, guess) + rate_text(stream);
  return guess;
}

}  // namespace headrace::inspect
