// The keys of `preset: sls`, and how `headrace inspect` recognises the format.
#include <algorithm>

#include "presets/preset_table.hpp"
#include "presets/sls/sls.hpp"
#include "presets/sls/sls_detector.hpp"

namespace headrace {
namespace sls {
namespace {

SlsOptions read_options(const PresetRequest& request) {
  const Setting& layout = request.layout;
  SlsOptions options;
  if (const Setting* parts = layout.find("parts")) {
    const auto [rows, columns] = read_pair(*parts, "[rows, columns]");
    options = {rows, columns};
  } else {
    layout.forbid({"first_part"}, "it needs `parts`");
  }
  if (const Setting* first = layout.find("first_part")) {
    if (first->items().size() != 2) first->refuse("it needs two numbers: [row, column]");
    options.first_row = static_cast<std::uint32_t>(first->items()[0].count(0, UINT16_MAX));
    options.first_column = static_cast<std::uint32_t>(first->items()[1].count(0, UINT16_MAX));
  }
  if (const Setting* first = layout.find("first_packet"))
    options.first_packet = static_cast<std::uint32_t>(first->count(0, UINT32_MAX));
  // A file that places the payloads itself gets no tiles.
  if (layout.find("position") == nullptr && layout.find("sequence") == nullptr)
    options.shape = request.shape;
  return options;
}

LayoutSpec read(const PresetRequest& request) {
  const SlsOptions options = read_options(request);
  return request.preset.with_location([&] { return sls_layout(request.frame_bytes, options); });
}

/// The lowest and the highest of some numbers.
struct Interval {
  std::uint32_t lowest = UINT32_MAX;
  std::uint32_t highest = 0;

  void add(std::uint32_t number) {
    lowest = std::min(lowest, number);
    highest = std::max(highest, number);
  }
  [[nodiscard]] std::uint32_t count() const { return lowest > highest ? 0 : highest - lowest + 1; }
};

Guess guess_image(const Readout& readout) {
  const std::optional<Image> image = image_of(readout);
  if (!image) {
    const std::size_t packets = std::size_t{readout.rows} * readout.columns * readout.packets;
    Guess guess = Guess::of_preset("sls", "SLS", {packets, readout.payload / 2});
    guess.dtype = DType::uint16;
    guess.shape_comment = "Guess: a row for each packet.";
    return guess;
  }
  Guess guess = Guess::of_preset("sls", fmt::format("SLS ({})", image->detector),
                                 {image->type.shape.begin(), image->type.shape.end()});
  guess.dtype = image->type.dtype;
  guess.shape_comment = "From the packet numbers seen.";
  guess.dtype_comment.clear();
  if (readout.type == kEiger.type) {
    guess.dtype_comment = fmt::format("Guess: {} bits{}; it may be more bits of fewer rows.",
                                      image->bits, image->bits % 8 == 0 ? "" : ", packed");
  }
  return guess;
}

std::optional<Guess> recognise(const Samples& samples) {
  constexpr std::uint32_t kHeader = 48;
  const auto u16 = [](const Sample& sample, std::size_t at) {
    return load<std::uint16_t>(&sample.head[at]);
  };
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    return sample.size > kHeader && sample.size % 2 == 0 && u16(sample, 46) >> 8U == 2 &&
           (u16(sample, 46) & 0xffU) <= 8 && u16(sample, 6) == 0 && u16(sample, 14) == 0 &&
           u16(sample, 34) < 256 && u16(sample, 36) < 256;
  });
  if (packets.empty()) return std::nullopt;
  ValueCounts<std::uint32_t> sizes;
  Interval numbers;
  std::array<Interval, 2> in_half;  // The packet numbers in even and in odd rows.
  Interval rows;
  Interval columns;
  for (const Sample* packet : packets) {
    sizes.add(packet->size - kHeader);
    numbers.add(u16(*packet, 12));
    in_half.at(u16(*packet, 34) % 2).add(u16(*packet, 12));
    rows.add(u16(*packet, 34));
    columns.add(u16(*packet, 36));
  }
  const auto type = static_cast<std::uint8_t>(u16(*packets.front(), 46));
  for (const Detector* detector : {&kJungfrau, &kMoench}) {
    // A partial readout through two ports ends one half of a module and begins the other.
    if (type == detector->type && in_half[0].highest + 1 == detector->packets_in_half() &&
        in_half[1].lowest == 0 && in_half[0].count() == in_half[1].count()) {
      numbers = in_half[0];
    }
  }
  Guess guess = guess_image({type, rows.count(), columns.count(), numbers.count(), sizes.mode()});
  if (rows.count() * columns.count() > 1) {
    guess.layout.push_back({fmt::format("parts: [{}, {}]", rows.count(), columns.count()), ""});
    if (rows.lowest + columns.lowest > 0) {
      guess.layout.push_back(
          {fmt::format("first_part: [{}, {}]", rows.lowest, columns.lowest), "The lowest seen."});
    }
  }
  if (numbers.lowest != 0)
    guess.layout.push_back({fmt::format("first_packet: {}", numbers.lowest), "The lowest seen."});
  return guess;
}

}  // namespace
}  // namespace sls

PresetType preset_types::sls() {
  return {{"parts", "first_part", "first_packet"}, sls::read, sls::recognise};
}

}  // namespace headrace
