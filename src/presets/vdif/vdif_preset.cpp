// The keys of `preset: vdif`, and how `headrace inspect` recognises the format.
#include <fmt/ranges.h>

#include <set>

#include "presets/preset_table.hpp"
#include "presets/vdif/vdif.hpp"
#include "presets/vdif/vdif_header.hpp"

namespace headrace {
namespace vdif {
namespace {

std::vector<std::uint32_t> read_threads(const Setting& listed, std::uint64_t first_axis) {
  std::vector<std::uint32_t> threads;
  for (const Setting& item : listed.items()) {
    const auto id = static_cast<std::uint32_t>(item.count(0, kThreadIds - 1));
    if (std::ranges::count(threads, id) > 0) item.refuse("it is listed twice");
    threads.push_back(id);
  }
  if (threads.size() != 1 && threads.size() != first_axis) {
    listed.refuse(fmt::format("it lists {} threads, but the first axis of frame.shape has {}",
                              threads.size(), first_axis));
  }
  return threads;
}

LayoutSpec read_preset(const PresetRequest& request) {
  const Setting& layout = request.layout;
  VdifStream stream;
  if (const Setting* threads = layout.find("threads"))
    stream.threads = read_threads(*threads, request.shape.empty() ? 1 : request.shape.front());
  stream.frames_per_second = static_cast<std::uint32_t>(
      layout.require("frames_per_second", "8000").count(1, kMaxPerSecond));
  if (const Setting* vtp = layout.find("vtp")) stream.vtp = vtp->flag();
  LayoutSpec spec =
      request.preset.with_location([&] { return vdif_layout(request.frame_bytes, stream); });
  // Frames that the file cuts in its own way need a clock of its own.
  if (layout.find("position") != nullptr || layout.find("sequence") != nullptr ||
      layout.find("byte_offset") != nullptr) {
    return spec;
  }
  layout.forbid({"clock"}, "the header and `frames_per_second` give the time; remove this key");
  spec.clock.seconds = Expression::parse("frame_seconds", spec.fields);
  spec.clock.ticks = Expression::parse("frame_number", spec.fields);
  spec.clock.tick_rate.count = Expression(stream.frames_per_second);
  spec.keep_time();
  return spec;
}

/// The valid packets of a capture's most common setup.
struct Packets {
  std::uint32_t start;
  Samples samples;

  [[nodiscard]] Header header(const Sample* sample) const { return Header(&sample->head[start]); }
  [[nodiscard]] Header first() const { return header(samples.front()); }
  [[nodiscard]] std::uint32_t payload_bytes() const {
    return first().packet_bytes() - first().bytes();
  }
  /// The bits of one moment's samples in all channels.
  [[nodiscard]] std::uint64_t moment_bits() const {
    return std::uint64_t{first().bits()} * first().channels() * (first().is_complex() ? 2 : 1);
  }
};

Packets packets_from(const Samples& samples, std::uint32_t start) {
  Packets packets{start, {}};
  ValueCounts<std::uint64_t> setups;
  packets.samples = matching_majority(samples, [&](const Sample& sample) {
    if (sample.size <= start + kLegacyHeaderBytes) return false;
    const Header header = packets.header(&sample);
    const bool fits = start + header.packet_bytes() == sample.size &&
                      header.packet_bytes() > header.bytes() && header.version() <= 1;
    if (fits && !header.is_invalid()) setups.add(header.setup());
    return fits;
  });
  std::erase_if(packets.samples, [&, usual = setups.mode()](const Sample* sample) {
    return packets.header(sample).is_invalid() || packets.header(sample).setup() != usual;
  });
  return packets;
}

/// Versions 1 and 3 of the extended header state the bandwidth. It is 0 for any other header.
std::uint64_t stated_frames_per_second(const Packets& packets) {
  constexpr std::uint32_t kSync = 0xacabfeed;
  if (packets.first().is_legacy()) return 0;
  const std::byte* const extension = &packets.samples.front()->head[packets.start + 16];
  const auto word = load<std::uint32_t>(extension);
  if ((word >> 24U != 1 && word >> 24U != 3) || load<std::uint32_t>(extension + 4) != kSync)
    return 0;
  const Wide bandwidth = Wide{word & 0x7fffffU} * ((word >> 23U & 1U) != 0 ? 1'000'000 : 1000);
  const Wide bits = bandwidth * (packets.first().is_complex() ? 1 : 2) * packets.moment_bits();
  const Wide packet_bits = Wide{8} * packets.payload_bytes();
  const bool usable = bits % packet_bits == 0 && bits / packet_bits <= kMaxPerSecond;
  return usable ? static_cast<std::uint64_t>(bits / packet_bits) : 0;
}

void guess_rate(const Packets& packets, Guess& guess) {
  std::set<std::uint32_t> seconds;
  std::uint64_t rate = 0;
  for (const Sample* sample : packets.samples) {
    seconds.insert(packets.header(sample).seconds());
    rate = std::max<std::uint64_t>(rate, packets.header(sample).number() + 1);
  }
  const std::uint64_t stated = stated_frames_per_second(packets);
  // If only one packet shows the highest number, those with a higher one may have been lost.
  const bool is_confirmed = std::ranges::count_if(packets.samples, [&](const Sample* sample) {
                              return packets.header(sample).number() + 1 == rate;
                            }) > 1;
  std::string comment = fmt::format("{} highest frame number before a change of second, plus 1.",
                                    is_confirmed ? "The" : "Guess: the");
  if (seconds.size() > 1 ? stated == rate : stated >= rate) {
    rate = stated;
    comment = "From the bandwidth in the extended header.";
  } else if (seconds.size() == 1) {
    comment = "Guess: only a lower bound.";
    guess.doubts.emplace_back(
        "the capture has no change of second, so it does not show `frames_per_second`");
  }
  guess.layout.push_back({fmt::format("frames_per_second: {}", rate), comment});
}

/// VDIF's samples are offset binary, so the lowest code is the most negative value.
void guess_stages(const Packets& packets, Guess& guess) {
  const Header header = packets.first();
  const std::uint64_t payload_bits = 8ULL * packets.payload_bytes();
  // Other depths leave spare bits in each word.
  if (32 % header.bits() != 0 || payload_bits % packets.moment_bits() != 0) return;
  const std::string levels = header.bits() == 1   ? ", levels: [-1, 1]"
                             : header.bits() == 2 ? ", levels: [-3.316505, -1, 1, 3.316505]"
                                                  : "";
  guess.stages.push_back(
      {fmt::format("- {{type: convert, from: uint{}, packing: little{}, dtype: float32}}",
                   header.bits(), levels),
       levels.empty() ? "" : "Guess: the usual levels."});
  if (levels.empty()) {
    guess.stages.push_back(
        {fmt::format("- {{type: scale_offset, offset: -{}}}", 1ULL << (header.bits() - 1)),
         "Guess: some digitisers have their zero half a step lower."});
  }
  std::vector<std::uint64_t> shape(guess.shape.begin(), guess.shape.end());
  shape.back() = payload_bits / packets.moment_bits();
  if (header.channels() > 1) shape.push_back(header.channels());
  if (header.is_complex()) shape.push_back(2);
  if (shape.size() == guess.shape.size()) return;
  guess.stages.push_back(
      {fmt::format("- {{type: reshape, shape: [{}]}}", fmt::join(shape, ", ")),
       fmt::format("Times{}{}.", header.channels() > 1 ? ", then channels" : "",
                   header.is_complex() ? ", then real and imaginary parts" : "")});
}

std::optional<Guess> recognise(const Samples& samples) {
  Packets packets = packets_from(samples, 0);
  if (packets.samples.empty()) packets = packets_from(samples, kVtpBytes);
  if (packets.samples.empty()) return std::nullopt;
  const Header header = packets.first();
  std::set<std::uint32_t> threads;
  for (const Sample* sample : packets.samples) threads.insert(packets.header(sample).thread());

  Guess guess = Guess::of_preset(
      "vdif",
      fmt::format("VDIF{} from station {}, with {} thread(s) of {} channel(s) of {}-bit {} samples",
                  packets.start != 0 ? " in VTP" : "", header.station(), threads.size(),
                  header.channels(), header.bits(), header.is_complex() ? "complex" : "real"),
      {threads.size(), packets.payload_bytes()});
  guess.shape_comment = "One VDIF frame of each thread; a multiple of the last number takes more.";
  guess.dtype_comment = "The samples are packed in bytes.";
  guess.layout.push_back({fmt::format("threads: [{}]", fmt::join(threads, ", ")), ""});
  guess_rate(packets, guess);
  if (packets.start != 0) guess.layout.push_back({"vtp: true", ""});
  guess_stages(packets, guess);
  return guess;
}

}  // namespace
}  // namespace vdif

PresetType preset_types::vdif() {
  return {{"threads", "frames_per_second", "vtp"}, vdif::read_preset, vdif::recognise};
}

}  // namespace headrace
