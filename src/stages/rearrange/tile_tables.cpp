#include "stages/rearrange/tile_tables.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/units.hpp"

namespace headrace {
namespace {

/// Fills one tile after another with strips.
class TileBuilder {
 public:
  TileBuilder(const ElementMap& map, std::uint32_t element_bytes, const Tiles& sizes)
      : map_(map),
        width_(element_bytes),
        sizes_(sizes),
        phase_step_(std::gcd(sizes.output_words, Tiles::kPhases)),
        slots_(sizes.input_words, kUnused),
        phases_of_(sizes.output_words) {}

  /// Puts the strips into one tile, if they fit one.
  void add(std::span<const Strip> strips) {
    if (try_to_add(strips)) return;
    if (!open_.empty()) close();
    if (try_to_add(strips)) return;
    for (const Strip& strip : strips) add({&strip, 1});
  }

  void close() {
    const std::span words = std::span(sources).subspan(closed_);
    const std::span stored = std::span(targets).subspan(closed_);
    std::ranges::sort(words);
    std::ranges::sort(stored);
    for (std::uint32_t i = 0; i < words.size(); ++i) slots_[words[i]] = Tiles::slot_of(i);
    for (const std::uint32_t target : stored) phases_of_[target] = 0;
    for (const Strip& strip : std::exchange(open_, {})) {
      for (std::uint32_t phase = 0; phase < Tiles::kPhases; phase += phase_step_) {
        const auto [first, end] = words_of(strip, phase);
        for (std::uint32_t target = first; target < end; ++target)
          phases_of_[target] |= 1U << phase;
      }
    }
    const std::size_t word_bytes = sizes_.word_bytes;
    for (const std::uint32_t target : stored) {
      phases.push_back(std::exchange(phases_of_[target], 0));
      for_each_part(target, [&](std::uint32_t byte, bool gap) {
        offsets.push_back(gap ? Tiles::kWords * word_bytes + byte % sizeof(InvalidBytes)
                              : slots_[byte / word_bytes] * word_bytes + byte % word_bytes);
      });
    }
    for (const std::uint32_t word : words) slots_[word] = kUnused;
    closed_ += Tiles::kWords;
    sources.resize(closed_, Tiles::kNone);
    targets.resize(closed_);
    phases.resize(closed_);
    offsets.resize(closed_ * word_bytes / sizes_.part_bytes);
  }

  std::vector<std::uint32_t> sources;
  std::vector<std::uint32_t> targets;
  std::vector<std::uint8_t> phases;
  std::vector<std::uint16_t> offsets;

 private:
  static constexpr std::uint16_t kUnused = 0xffff;

  /// A sector that straddles two strips belongs to the one in which it begins.
  [[nodiscard]] std::array<std::uint32_t, 2> words_of(const Strip& strip,
                                                      std::uint32_t phase) const {
    const auto next_sector = [&](std::uint32_t element) {
      const std::uint32_t word = divide_up(element * width_, sizes_.word_bytes);
      return word == 0
                 ? 0
                 : std::min(round_up(word + phase, Tiles::kPhases) - phase, sizes_.output_words);
    };
    return {next_sector(strip.first), next_sector(strip.first + strip.count)};
  }

  /// Calls `use` with the input's byte for each part of an output word, or the output's own byte
  /// for a gap.
  template <typename Use>
  void for_each_part(std::uint32_t target, const Use& use) const {
    const int shift = std::countr_zero(width_);
    for (std::uint32_t at = target * sizes_.word_bytes, end = at + sizes_.word_bytes; at < end;
         at += sizes_.part_bytes) {
      const std::uint32_t source = map_.sources[at >> shift];
      const bool gap = source == ElementMap::kGap;
      use(gap ? at : source * width_ + (at & (width_ - 1)), gap);
    }
  }

  /// Lists the words that the strip writes in any phase, and their sources.
  void list_words(const Strip& strip) {
    std::uint32_t first = sizes_.output_words;
    std::uint32_t end = 0;
    for (std::uint32_t phase = 0; phase < Tiles::kPhases; phase += phase_step_) {
      const std::array words = words_of(strip, phase);
      first = std::min(first, words[0]);
      end = std::max(end, words[1]);
    }
    for (std::uint32_t target = first; target < end; ++target) {
      if (std::exchange(phases_of_[target], 1) != 0) continue;
      targets.push_back(target);
      for_each_part(target, [&](std::uint32_t byte, bool gap) {
        const std::uint32_t word = byte / sizes_.word_bytes;
        if (!gap && std::exchange(slots_[word], 0) == kUnused) sources.push_back(word);
      });
    }
  }

  bool try_to_add(std::span<const Strip> strips) {
    const std::size_t sources_before = sources.size();
    const std::size_t targets_before = targets.size();
    const bool fits = std::ranges::all_of(strips, [&](const Strip& strip) {
      list_words(strip);
      return std::max(sources.size(), targets.size()) <= closed_ + Tiles::kWords;
    });
    if (fits) {
      open_.insert(open_.end(), strips.begin(), strips.end());
      return true;
    }
    for (; sources.size() > sources_before; sources.pop_back()) slots_[sources.back()] = kUnused;
    for (; targets.size() > targets_before; targets.pop_back()) phases_of_[targets.back()] = 0;
    return false;
  }

  const ElementMap& map_;
  std::uint32_t width_;
  const Tiles& sizes_;
  /// Frames lie back to back, so their phases are multiples of this.
  std::uint32_t phase_step_;
  /// These are for each word of the input and of the output, and say whether the open tile has it.
  /// As the tile closes, they get the word's slot and its phases.
  std::vector<std::uint16_t> slots_;
  std::vector<std::uint8_t> phases_of_;
  std::vector<Strip> open_;
  std::size_t closed_ = 0;
};

}  // namespace

TileTables::TileTables(const ElementMap& map, std::span<const Strip> strips, const FrameType& input,
                       const InvalidBytes& invalid, Processor& processor) {
  const auto width = static_cast<std::uint32_t>(size_of(input.dtype));
  const std::size_t output_bytes = map.sources.size() * width;
  view_.word_bytes = (input.bytes() | output_bytes) % 4 == 0 ? 4 : width;
  view_.part_bytes = std::min(width, 4U);
  view_.input_words = input.bytes() / view_.word_bytes;
  view_.output_words = output_bytes / view_.word_bytes;
  view_.invalid = invalid;
  TileBuilder builder(map, width, view_);
  // Strips that begin in the same sector of the input stay together, so that one tile reads it.
  const auto sector_of = [&](const Strip& strip) {
    return strip.lowest_source / (Strip::kSectorBytes / width);
  };
  while (!strips.empty()) {
    std::size_t count = 1;
    while (count < strips.size() && sector_of(strips[count]) == sector_of(strips[0])) ++count;
    builder.add(strips.first(count));
    strips = strips.subspan(count);
  }
  builder.close();
  view_.count = builder.targets.size() / Tiles::kWords;
  sources_ = processor.load(std::as_bytes(std::span(builder.sources)));
  targets_ = processor.load(std::as_bytes(std::span(builder.targets)));
  phases_ = processor.load(std::as_bytes(std::span(builder.phases)));
  offsets_ = processor.load(std::as_bytes(std::span(builder.offsets)));
  view_.sources = sources_.as<std::uint32_t>();
  view_.targets = targets_.as<std::uint32_t>();
  view_.phases = phases_.as<std::uint8_t>();
  view_.offsets = offsets_.as<std::uint16_t>();
}

}  // namespace headrace
