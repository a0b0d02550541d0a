#include "stages/rearrange/rearrangement.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/units.hpp"
#include "stages/launch.hpp"
#include "stages/rearrange/strips.hpp"
#include "stages/rearrange/tile_tables.hpp"

namespace headrace {
namespace {

/// The reverse of a map, which may copy an input element to several places.
class ElementTargets {
 public:
  ElementTargets(const ElementMap& map, std::size_t inputs)
      : first_(inputs, ElementMap::kGap), next_(map.sources.size()) {
    for (std::uint32_t target = 0; target < next_.size(); ++target) {
      if (const std::uint32_t source = map.sources[target]; source != ElementMap::kGap)
        next_[target] = std::exchange(first_[source], target);
    }
  }

  /// A turned module scatters a range into thousands, which a bitmap sorts in one pass.
  [[nodiscard]] ElementRanges of(const ElementRanges& gaps) const {
    std::vector<std::uint64_t> bits(next_.size() / 64 + 1);
    for (const ByteRange& gap : gaps) {
      for (const std::uint32_t first : std::span(first_).subspan(gap.offset, gap.size)) {
        for (std::uint32_t target = first; target != ElementMap::kGap; target = next_[target])
          bits[target / 64] |= std::uint64_t{1} << target % 64;
      }
    }
    ElementRanges ranges;
    std::uint64_t inside = 0;
    for (std::size_t word = 0; word < bits.size(); ++word) {
      for (auto edges = bits[word] ^ (bits[word] << 1U | inside); edges != 0; edges &= edges - 1) {
        const std::uint64_t at = 64 * word + static_cast<unsigned>(std::countr_zero(edges));
        if (inside == 0) ranges.push_back({at, 0});
        ranges.back().size = at - ranges.back().offset;
        inside ^= 1U;
      }
    }
    return ranges;
  }

 private:
  /// Each input element has a linked list of its targets.
  std::vector<std::uint32_t> first_;
  std::vector<std::uint32_t> next_;
};

/// The bytes of the invalid value, repeated.
InvalidBytes invalid_bytes(DType dtype) {
  InvalidBytes bytes{};
  with_type(component_of(dtype), [&]<typename T>(T element) {
    encode(kNan, true, element);
    for (std::size_t at = 0; at < bytes.size(); at += sizeof element)
      std::memcpy(&bytes.at(at), &element, sizeof element);
  });
  return bytes;
}

struct StripCopier {
  template <std::size_t Width>
  void copy(const Frames& frames) const {
    for_each_tile(frames, strips.size(), Strip::kUsualBytes, [&](const Tile& tile) {
      const std::byte* const from = frames.from + tile.frame * input_bytes;
      std::byte* const to = frames.to + tile.frame * map->sources.size() * Width;
      const std::uint32_t* const sources = map->sources.data();
      for (const Strip& strip : std::span(strips).subspan(tile.first, tile.end - tile.first)) {
        if (strip.contiguous) {
          std::memcpy(to + strip.first * Width, from + strip.lowest_source * Width,
                      strip.count * Width);
          continue;
        }
        for (std::size_t at = strip.first, end = at + strip.count; at < end; ++at) {
          const bool gap = sources[at] == ElementMap::kGap;
          std::memcpy(to + at * Width, gap ? invalid.data() : from + sources[at] * Width, Width);
        }
      }
    });
  }

  void operator()(const Frames& frames) const {
    if (width == 1) return copy<1>(frames);
    if (width == 2) return copy<2>(frames);
    if (width == 4) return copy<4>(frames);
    return width == 8 ? copy<8>(frames) : copy<16>(frames);
  }

  std::shared_ptr<const ElementMap> map;
  std::vector<Strip> strips;
  std::size_t width;
  std::size_t input_bytes;
  InvalidBytes invalid;
};

Step open_rearrangement(const FrameType& input, const std::shared_ptr<const ElementMap>& map,
                        Processor& processor) {
  const std::size_t width = size_of(input.dtype);
  std::vector<Strip> strips = strips_of(*map, width);
  const InvalidBytes invalid = invalid_bytes(input.dtype);
  if constexpr (kWithCuda) {
    if (processor.stream() != nullptr) {
      const auto tables =
          std::make_shared<const TileTables>(*map, strips, input, invalid, processor);
      return [tables, &processor](const Frames& frames, auto) {
        cuda::rearrange(tables->view(), frames, processor.stream());
        check_launch();
      };
    }
  }
  const auto copier = std::make_shared<const StripCopier>(
      StripCopier{map, std::move(strips), width, input.bytes(), invalid});
  return [copier, &processor](const Frames& frames, auto) {
    processor.enqueue([copier, frames] { (*copier)(frames); });
  };
}

}  // namespace

void need_mappable_input(const StageRequest& request) {
  if (request.input.elements() > ElementMap::kMaxElements)
    request.refuse_input(fmt::format("up to {} elements", format_count(ElementMap::kMaxElements)));
}

void rearrange(Stage& stage, ElementMap map) {
  stage.output.shape = map.shape;
  for (std::size_t at = 0; at < map.sources.size(); ++at) {
    if (map.sources[at] != ElementMap::kGap) continue;
    if (at == 0 || map.sources[at - 1] != ElementMap::kGap) stage.gaps.push_back({at, 0});
    ++stage.gaps.back().size;
  }
  stage.output.marks |= !stage.gaps.empty();
  stage.values = Stage::Values::same;
  stage.moves_elements = true;
  stage.spread = [targets = std::make_shared<const ElementTargets>(map, stage.input.elements())](
                     const ElementRanges& gaps) { return targets->of(gaps); };
  stage.open = [input = stage.input, shared = std::make_shared<const ElementMap>(std::move(map))](
                   const StageContext& context) {
    return open_rearrangement(input, shared, context.processor);
  };
}

}  // namespace headrace
