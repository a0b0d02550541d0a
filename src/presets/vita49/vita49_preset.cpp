// The keys of `preset: vita49`, and how `headrace inspect` recognises the format.
#include <fmt/ranges.h>

#include <set>

#include "core/units.hpp"
#include "presets/preset_table.hpp"
#include "presets/vita49/vita49.hpp"
#include "presets/vita49/vita_header.hpp"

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

LayoutSpec read_vita49(const PresetRequest& request) {
  const std::vector<std::uint32_t> streams = read_streams(request.layout);
  return request.preset.with_location([&] { return vita49_layout(request.frame_bytes, streams); });
}

std::optional<Guess> recognise_vita49(const Samples& samples) {
  ValueCounts<std::size_t> sizes;
  std::set<std::uint32_t> streams;
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    const auto header = vita::Header::of(sample.head);
    if (!header || header->type > 7 || header->packet_bytes != sample.size) return false;
    if (header->type > 1 || header->bytes + header->trailer_bytes >= sample.size) return true;
    sizes.add(sample.size - header->bytes - header->trailer_bytes);
    streams.insert(header->stream_id);
    return true;
  });
  if (packets.empty() || streams.empty() || streams.size() > kMaxPorts) return std::nullopt;
  const std::size_t each = sizes.weight(sizes.mode()) / streams.size();
  Guess guess = Guess::of_preset(
      "vita49", "VITA 49",
      {std::clamp<std::size_t>(each / 10, 1, divide_up(128 * kKiB, sizes.mode())), sizes.mode()});
  guess.shape_comment = "Guess: the stream has no frames, so any number of packets will do.";
  if (streams.size() == 1) return guess;
  guess.shape.insert(guess.shape.begin(), streams.size());
  guess.layout.push_back({fmt::format("streams: [{}]", fmt::join(streams, ", ")),
                          "Guess: each fills a part of the frame."});
  return guess;
}

}  // namespace

PresetType preset_types::vita49() { return {{"streams"}, read_vita49, recognise_vita49}; }

}  // namespace headrace
