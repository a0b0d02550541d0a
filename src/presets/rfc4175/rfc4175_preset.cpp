// The keys of `preset: rfc4175`, and how `headrace inspect` recognises the format.
#include <numeric>
#include <set>

#include "presets/preset_table.hpp"
#include "presets/rfc4175/rfc4175.hpp"
#include "presets/rfc4175/rtp_header.hpp"

namespace headrace {
namespace {

LayoutSpec read_rfc4175(const PresetRequest& request) {
  const Setting& pgroup = request.layout.require("pgroup", "[3, 1]");
  const auto group = read_pair(pgroup, "[bytes, pixels], such as [3, 1] for 8-bit RGB");
  const auto lines = static_cast<std::uint32_t>(request.shape.front());
  return pgroup.with_location(
      [&] { return rfc4175_layout(request.frame_bytes, lines, {group[0], group[1]}); });
}

std::optional<Guess> recognise_rfc4175(const Samples& samples) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> sizes;  // By line and pixel.
  std::array<std::set<std::uint32_t>, 2> parities;  // Of the line numbers in each field.
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    const auto header = rtp::Header::of(sample.head);
    if (!header) return false;
    std::size_t end = header->bytes;
    for (std::size_t i = 0; i < header->count(); ++i) end += (*header)[i].size;
    if (end > sample.size || end + 8 < sample.size || end == header->bytes) return false;
    for (std::size_t i = 0; i < header->count(); ++i) {
      const rtp::Segment segment = (*header)[i];
      sizes[{segment.line, segment.pixel}] = segment.size;
      parities[segment.second_field ? 1 : 0].insert(segment.line % 2);
    }
    return true;
  });
  if (packets.empty()) return std::nullopt;
  // If a line is split, the first segment's size and the second's offset give the ratio of bytes to
  // pixels.
  ValueCounts<std::pair<std::uint32_t, std::uint32_t>> groups;
  for (auto next = std::next(sizes.begin()); next != sizes.end(); ++next) {
    const auto& [start, size] = *std::prev(next);
    if (start.first != next->first.first || size == 0) continue;
    const std::uint32_t pixels = next->first.second - start.second;
    groups.add({size / std::gcd(size, pixels), pixels / std::gcd(size, pixels)});
  }
  const bool seen = !groups.all().empty();
  const auto [bytes, pixels] = seen ? groups.mode() : std::pair(1U, 1U);
  std::size_t line_bytes = 0;
  for (const auto& [start, size] : sizes)
    line_bytes = std::max<std::size_t>(line_bytes, start.second / pixels * bytes + size);
  // Each field is a frame, and may number its lines within the picture: 0, 2, 4 and 1, 3, 5.
  const bool interlaced = !parities[1].empty();
  const bool alternate =
      parities[0].size() == 1 && parities[1].size() == 1 && parities[0] != parities[1];
  Guess guess = Guess::of_preset(
      "rfc4175",
      interlaced ? "RTP video (RFC 4175), a frame for each field" : "RTP video (RFC 4175)",
      {sizes.rbegin()->first.first / (alternate ? 2 : 1) + 1, line_bytes});
  guess.shape_comment = "Guess: the lines in the capture, and the bytes of each.";
  guess.layout.push_back({fmt::format("pgroup: [{}, {}]", bytes, pixels),
                          seen ? "Bytes to pixels." : "Guess: no line is split, so any will do."});
  return guess;
}

}  // namespace

PresetType preset_types::rfc4175() { return {{"pgroup"}, read_rfc4175, recognise_rfc4175}; }

}  // namespace headrace
