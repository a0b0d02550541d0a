#include "stages/rearrange/tile_tables.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/units.hpp"

namespace headrace {
namespace {

/// Fills one tile after another with strips.
class TileBuilder {
 public:
  TileBuilder(const ElementMap& map, std::uint32_t element_bytes, const Tiles& sizes)
      : map_(map), width_(element_bytes), sizes_(sizes), slots_(sizes.input_words, kUnused) {}

  void add(const Strip& strip) {
    // A word that straddles two strips belongs to the one in which it begins.
    const std::uint32_t first = divide_up(strip.first * width_, sizes_.word_bytes);
    const std::uint32_t end = divide_up((strip.first + strip.count) * width_, sizes_.word_bytes);
    if (try_to_add(first, end)) return;
    close();
    try_to_add(first, end);
  }

  void close() {
    const auto begun = static_cast<std::ptrdiff_t>(closed_);
    std::sort(sources.begin() + begun, sources.end());
    std::sort(targets.begin() + begun, targets.end());
    const std::span words = std::span(sources).subspan(closed_);
    for (std::uint32_t i = 0; i < words.size(); ++i) slots_[words[i]] = Tiles::slot_of(i);
    const std::uint32_t word_bytes = sizes_.word_bytes;
    for (const std::uint32_t target : std::span(targets).subspan(closed_)) {
      for_each_part(target, [&](std::uint32_t byte, bool gap) {
        offsets.push_back(gap ? Tiles::kWords * word_bytes + byte % sizeof(InvalidBytes)
                              : slots_[byte / word_bytes] * word_bytes + byte % word_bytes);
      });
    }
    for (const std::uint32_t word : words) slots_[word] = kUnused;
    closed_ += Tiles::kWords;
    sources.resize(closed_, Tiles::kNone);
    targets.resize(closed_, Tiles::kNone);
    offsets.resize(closed_ * word_bytes / sizes_.part_bytes);
  }

  std::vector<std::uint32_t> sources;
  std::vector<std::uint32_t> targets;
  std::vector<std::uint16_t> offsets;

 private:
  static constexpr std::uint16_t kUnused = 0xffff;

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

  bool try_to_add(std::uint32_t first, std::uint32_t end) {
    const std::size_t sources_before = sources.size();
    for (std::uint32_t target = first; target < end; ++target) {
      targets.push_back(target);
      for_each_part(target, [&](std::uint32_t byte, bool gap) {
        const std::uint32_t word = byte / sizes_.word_bytes;
        if (!gap && std::exchange(slots_[word], 0) == kUnused) sources.push_back(word);
      });
    }
    if (std::max(sources.size(), targets.size()) <= closed_ + Tiles::kWords) return true;
    for (const std::uint32_t word : std::span(sources).subspan(sources_before))
      slots_[word] = kUnused;
    sources.resize(sources_before);
    targets.resize(targets.size() - (end - first));
    return false;
  }

  const ElementMap& map_;
  std::uint32_t width_;
  const Tiles& sizes_;
  /// For each of the input's words, its place in the open tile.
  std::vector<std::uint16_t> slots_;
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
  for (const Strip& strip : strips) builder.add(strip);
  builder.close();
  view_.count = builder.targets.size() / Tiles::kWords;
  sources_ = processor.load(std::as_bytes(std::span(builder.sources)));
  targets_ = processor.load(std::as_bytes(std::span(builder.targets)));
  offsets_ = processor.load(std::as_bytes(std::span(builder.offsets)));
  view_.sources = sources_.as<std::uint32_t>();
  view_.targets = targets_.as<std::uint32_t>();
  view_.offsets = offsets_.as<std::uint16_t>();
}

}  // namespace headrace
