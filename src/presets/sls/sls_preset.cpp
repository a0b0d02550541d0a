// The keys of `preset: sls`, and how `headrace inspect` recognises the format.
#include <set>

#include "presets/preset_table.hpp"
#include "presets/sls/sls.hpp"

namespace headrace {
namespace {

SlsOptions read_sls_options(const Setting& layout) {
  SlsOptions options;
  if (const Setting* parts = layout.find("parts")) {
    const auto [rows, columns] = read_pair(*parts, "[rows, columns]");
    options = {rows, columns};
  }
  if (const Setting* first = layout.find("first_packet"))
    options.first_packet = static_cast<std::uint32_t>(first->count(0, UINT32_MAX));
  return options;
}

LayoutSpec read_sls(const PresetRequest& request) {
  const SlsOptions options = read_sls_options(request.layout);
  return request.preset.with_location([&] { return sls_layout(request.frame_bytes, options); });
}

std::optional<Guess> recognise_sls(const Samples& samples) {
  constexpr std::uint32_t kHeader = 48;
  constexpr unsigned kJungfrau = 3;
  constexpr std::size_t kJungfrauRow = 2048;
  const auto u16 = [](const Sample& sample, std::size_t at) {
    return load<std::uint16_t>(&sample.head[at]);
  };
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    return sample.size > kHeader && sample.size % 2 == 0 && u16(sample, 46) >> 8U == 2 &&
           (u16(sample, 46) & 0xffU) <= 8 && u16(sample, 6) == 0 && u16(sample, 14) == 0 &&
           u16(sample, 34) < 256 && u16(sample, 36) < 256;
  });
  if (packets.empty()) return std::nullopt;
  ValueCounts<std::size_t> sizes;
  std::set<std::size_t> numbers;
  std::set<std::size_t> rows;
  std::set<std::size_t> columns;
  for (const Sample* packet : packets) {
    sizes.add(packet->size - kHeader);
    numbers.insert(u16(*packet, 12));
    rows.insert(u16(*packet, 34));
    columns.insert(u16(*packet, 36));
  }
  const std::size_t down = *rows.rbegin() - *rows.begin() + 1;
  const std::size_t across = *columns.rbegin() - *columns.begin() + 1;
  const std::size_t parts = down * across;
  const std::size_t bytes = parts * (*numbers.rbegin() - *numbers.begin() + 1) * sizes.mode();
  const bool jungfrau =
      (u16(*packets.front(), 46) & 0xffU) == kJungfrau && bytes % kJungfrauRow == 0;
  const std::size_t row = jungfrau ? kJungfrauRow : sizes.mode();
  Guess guess =
      Guess::of_preset("sls", jungfrau ? "SLS (Jungfrau)" : "SLS", {bytes / row, row / 2});
  guess.dtype = DType::uint16;
  guess.shape_comment =
      jungfrau ? "From the packet numbers seen." : "Guess: a row for each packet.";
  if (jungfrau) guess.dtype_comment.clear();
  if (parts > 1 && *rows.begin() + *columns.begin() == 0) {
    guess.layout.push_back({fmt::format("parts: [{}, {}]", down, across), ""});
  } else if (parts > 1) {
    guess.layout.push_back({fmt::format("position: ((row - {}) * {} + column - {}) * {} + offset",
                                        *rows.begin(), across, *columns.begin(), bytes / parts),
                            "The parts seen."});
  }
  if (*numbers.begin() != 0)
    guess.layout.push_back({fmt::format("first_packet: {}", *numbers.begin()), "The lowest seen."});
  return guess;
}

}  // namespace

PresetType preset_types::sls() { return {{"parts", "first_packet"}, read_sls, recognise_sls}; }

}  // namespace headrace
