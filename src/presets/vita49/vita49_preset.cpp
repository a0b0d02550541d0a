// The keys of `preset: vita49`, and how `headrace inspect` recognises the format.
#include <fmt/ranges.h>

#include <bit>
#include <map>
#include <set>

#include "core/names.hpp"
#include "core/units.hpp"
#include "presets/preset_table.hpp"
#include "presets/vita49/vita49.hpp"
#include "presets/vita49/vita_context.hpp"

namespace headrace {
namespace {

std::vector<std::uint32_t> read_streams(const Setting& layout) {
  std::vector<std::uint32_t> streams;
  const Setting* listed = layout.find("streams");
  if (listed == nullptr) return streams;
  for (const Setting& item : listed->items()) {
    const auto id = static_cast<std::uint32_t>(item.count(0, UINT32_MAX));
    if (std::ranges::count(streams, id) > 0) item.refuse("it is listed twice");
    streams.push_back(id);
  }
  return streams;
}

/// The bits of one sample time, if the frame's shape shows them. Bytes may hold samples of any
/// size.
std::uint64_t declared_sample_bits(const PresetRequest& request, std::size_t streams) {
  std::span shape(request.shape);
  if (streams > 0 && shape.size() > 1 && shape.front() == streams) {
    shape = shape.subspan(1);
  } else if (streams > 1 || shape.empty()) {
    return 0;
  }
  const std::uint64_t bytes = request.frame_bytes / std::max<std::size_t>(streams, 1) / shape[0];
  const bool is_evident = shape.size() == 1 ? bytes > 1 : shape.size() == 2 && shape[1] == 2;
  // Whoever gives a rate means steps along the first axis, as for any layout.
  const Setting* clock = request.layout.find("clock");
  const bool has_rate = clock != nullptr && clock->find("sample_rate") != nullptr;
  return is_evident || has_rate ? 8 * bytes : 0;
}

LayoutSpec read_vita49(const PresetRequest& request) {
  const std::vector<std::uint32_t> streams = read_streams(request.layout);
  LayoutSpec spec = request.preset.with_location([&] {
    return vita49_layout(request.frame_bytes, streams,
                         declared_sample_bits(request, streams.size()));
  });
  // The time's fields exist, but are kept only on request, since every packet has to carry them.
  const std::vector<std::size_t> by_default = spec.keep;
  spec.keep_time();
  spec.keep = by_default;
  return spec;
}

/// What a capture's packets have shown.
struct VitaSurvey {
  /// Returns whether the datagram is a packet, or a link frame that packets fill.
  bool add_datagram(Bytes datagram) {
    const std::optional<std::uint32_t> link_bytes = vita::link_frame_bytes(datagram);
    if (!link_bytes) return add_packet(datagram);
    if (*link_bytes != datagram.size() ||
        datagram.size() <= vita::kLinkHeaderBytes + vita::kLinkTrailerBytes) {
      return false;
    }
    Bytes rest = datagram.first(datagram.size() - vita::kLinkTrailerBytes);
    for (rest = rest.subspan(vita::kLinkHeaderBytes); !rest.empty();) {
      const auto header = vita::Header::of(rest);
      if (!header || header->packet_bytes > rest.size() ||
          !add_packet(rest.first(header->packet_bytes))) {
        return false;
      }
      rest = rest.subspan(header->packet_bytes);
    }
    return has_link_frames = true;
  }

  bool add_packet(Bytes packet) {
    const auto header = vita::Header::of(packet);
    if (!header || header->type > 7 || header->packet_bytes != packet.size()) return false;
    if (header->is_signal_context()) contexts[header->stream_id].update(*header, packet);
    if (header->type > 1 || header->bytes + header->trailer_bytes >= packet.size()) return true;
    sizes.add(packet.size() - header->bytes - header->trailer_bytes);
    streams.insert(header->stream_id);
    return true;
  }

  /// The latest context of the first stream, or the only one if the data has no stream id.
  [[nodiscard]] vita::Context context() const {
    const std::uint32_t first = *streams.begin();
    const auto found = first == 0 && contexts.size() == 1 ? contexts.begin() : contexts.find(first);
    return found != contexts.end() ? found->second : vita::Context();
  }

  ValueCounts<std::size_t> sizes;
  std::set<std::uint32_t> streams;
  std::map<std::uint32_t, vita::Context> contexts;
  bool has_link_frames = false;
};

std::string summary_of(const VitaSurvey& survey) {
  const vita::Context context = survey.context();
  const auto megahertz = [](Wide steps) {
    return static_cast<double>(vita::in_hertz(steps)) / 1e6;
  };
  std::string text = survey.has_link_frames ? "VITA 49 in link frames" : "VITA 49";
  if (context.format.is_known()) {
    text += fmt::format(", {}-bit {} samples", context.format.item_bits(),
                        context.format.is_complex() ? "complex" : "real");
  }
  if (context.sample_rate > 0) text += fmt::format(", {} MS/s", megahertz(context.sample_rate));
  if (context.frequency() > 0) text += fmt::format(", at {} MHz", megahertz(context.frequency()));
  if (context.bandwidth > 0) text += fmt::format(", {} MHz wide", megahertz(context.bandwidth));
  return text;
}

/// Turns a guess of bytes into one of samples, if the context's format is one that a frame can
/// have. The guess's last axis must be a stream's bytes.
bool guess_samples(const vita::PayloadFormat& format, Guess& guess) {
  using Items = vita::PayloadFormat::Items;
  const std::uint32_t bits = format.item_bits();
  const std::uint64_t sample_bits = format.sample_bits();
  const bool is_signed = format.items() == Items::signed_integers;
  const bool is_float = format.items() == Items::float32 && bits == 32;
  if (sample_bits != std::uint64_t{bits} * (format.is_complex() ? 2 : 1) || bits > 32 ||
      guess.shape.back() * 8 % sample_bits != 0 ||
      (!is_signed && !is_float && format.items() != Items::unsigned_integers)) {
    return false;
  }
  const std::string kind = is_float ? "float" : is_signed ? "int" : "uint";
  const std::uint32_t whole_bits = std::max(std::bit_ceil(bits), 8U);
  if (bits == whole_bits) {
    guess.shape.back() = guess.shape.back() * 8 / sample_bits;
    if (format.is_complex()) guess.shape.push_back(2);
    guess.dtype = parse_dtype(fmt::format("{}{}", kind, bits));
    guess.big_endian = bits > 8;
    guess.dtype_comment = "From the context packets.";
    return true;
  }
  guess.dtype_comment = fmt::format(
      "To unpack the samples, add the stage {{type: convert, from: {0}{1}, packing: big, "
      "dtype: {0}{2}}}",
      kind, bits, whole_bits);
  return true;
}

std::optional<Guess> recognise_vita49(const Samples& samples) {
  VitaSurvey survey;
  const Samples packets = matching_majority(
      samples, [&](const Sample& sample) { return survey.add_datagram(sample.head); });
  const std::set<std::uint32_t>& streams = survey.streams;
  if (packets.empty() || streams.empty() || streams.size() > kMaxPorts) return std::nullopt;
  const std::size_t size = survey.sizes.mode();
  const std::size_t each = survey.sizes.weight(size) / streams.size();
  const std::size_t count = std::clamp<std::size_t>(each / 10, 1, divide_up(128 * kKiB, size));
  Guess guess = Guess::of_preset("vita49", summary_of(survey), {count * size});
  guess.shape_comment = "Guess: the stream has no frames, so any number of packets will do.";
  if (streams.size() > 1) {
    guess.shape.insert(guess.shape.begin(), streams.size());
    guess.layout.push_back({fmt::format("streams: [{}]", fmt::join(streams, ", ")),
                            "Guess: each fills a part of the frame."});
  }
  if (!guess_samples(survey.context().format, guess)) {
    guess.shape.back() = count;
    guess.shape.push_back(size);
  }
  return guess;
}

}  // namespace

PresetType preset_types::vita49() { return {{"streams"}, read_vita49, recognise_vita49}; }

}  // namespace headrace
