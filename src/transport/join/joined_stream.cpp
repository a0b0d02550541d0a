#include "transport/join/joined_stream.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/frame_limits.hpp"
#include "core/invalid_value.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

bool is_signed_integer(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
         dtype == DType::int64;
}

/// A relay of release 0.1 is taken to be live. Its test pattern, if it has one, gives the period.
StreamOrigin origin_or_guess(const RelayStream& relay) {
  if (relay.origin) return *relay.origin;
  StreamOrigin guess{.id_step = 0, .timed = true, .period_known = false};
  const auto pattern = nlohmann::json::parse(relay.stream.test_pattern, nullptr, false);
  if (const auto period = pattern.find("id_period");
      period != pattern.end() && period->is_number_unsigned() && *period != 0) {
    guess.id_period = *period;
    guess.period_known = true;
  }
  return guess;
}

void check_joinable(const RelayStream& relay, std::size_t count) {
  if (is_compressed(relay.stream))
    reject("cannot join {}, as its frames are compressed; compress after the join", relay.name);
  if (relay.stream.varies) {
    reject("cannot join {}, as its {}; only dense frames of one shape can be joined", relay.name,
           relay.stream.sparse ? "frames are sparse" : "messages vary in shape");
  }
  if (relay.stream.shape.size() >= kMaxAxes)
    reject("cannot join {}, as a joined frame may have {} axes at most", relay.name, kMaxAxes);
  if (relay.stream.frame_bytes() > kLargestFrame / count) {
    reject("cannot join {} frames like those of {}, as a joined frame may have {} at most", count,
           relay.name, format_size(kLargestFrame));
  }
  if (count > 1 && relay.origin && relay.origin->timed && !relay.origin->ids_comparable) {
    reject(
        "cannot join {}, as it numbers frames from the first packet that it sees; its layout needs "
        "`frame_id`, or `sequence_origin` and frames of one length",
        relay.name);
  }
}

void check_alike(const RelayStream& one, const RelayStream& other) {
  const auto compare = [&](std::string_view what, const auto& ours, const auto& theirs) {
    if (ours == theirs) return;
    reject("cannot join {} and {}, as they differ in their {}: {} and {}; give them the same",
           one.name, other.name, what, ours, theirs);
  };
  compare("type", name_of(one.stream.dtype), name_of(other.stream.dtype));
  compare("shape", one.stream.shape, other.stream.shape);
  compare("kept fields", one.stream.fields, other.stream.fields);
  if (!has_nan(one.stream.dtype))
    compare("use of an invalid value", one.stream.marks_invalid, other.stream.marks_invalid);
  if (!one.origin || !other.origin) return;
  compare("step of ids (0 is uneven)", one.origin->id_step, other.origin->id_step);
  if (one.origin->id_period != 0 && other.origin->id_period != 0)
    compare("period of ids", one.origin->id_period, other.origin->id_period);
}

/// The relays' parts follow each other, so their grids make one with more rows.
std::optional<PartGrid> joined_grid(std::span<const RelayStream> relays, std::size_t count) {
  std::optional<PartGrid> grid = origin_or_guess(relays.front()).parts;
  const auto is_same = [&](const RelayStream& relay) {
    const std::optional<PartGrid> own = origin_or_guess(relay).parts;
    return own && own->rows == grid->rows && own->columns == grid->columns &&
           own->parts_across == grid->parts_across && own->tiled == grid->tiled;
  };
  if (!grid || !std::ranges::all_of(relays, is_same)) return std::nullopt;
  grid->rows *= static_cast<std::uint32_t>(count);
  return grid;
}

StreamOrigin joined_origin(std::span<const RelayStream> relays, std::size_t count) {
  StreamOrigin joined{
      .id_step = 0, .parts = joined_grid(relays, count), .waits = true, .recorded = true};
  for (const RelayStream& relay : relays) {
    const StreamOrigin origin = origin_or_guess(relay);
    joined.id_step = std::max(joined.id_step, origin.id_step);
    joined.id_period = std::max(joined.id_period, origin.id_period);
    joined.waits &= origin.waits;
    joined.recorded &= origin.recorded;
    joined.timed |= origin.timed;
    joined.ids_comparable &= origin.ids_comparable;
    joined.period_known &= origin.period_known;
    joined.lists_high_gain |= origin.lists_high_gain;
  }
  joined.period_known |= joined.id_period != 0;
  joined.sampling = origin_or_guess(relays.front()).sampling;
  joined.sampling.rows *= count;
  return joined;
}

}  // namespace

JoinedStream joined_stream(std::span<const RelayStream> relays, std::size_t count) {
  count = std::max(count, relays.size());
  if (relays.empty() || count > kMaxJoinedRelays)
    reject("a join takes from 1 to {} relays, not {}", kMaxJoinedRelays, count);
  StreamInfo stream = relays.front().stream;
  for (std::size_t index = 0; index < relays.size(); ++index) {
    check_joinable(relays[index], count);
    for (const RelayStream& earlier : relays.first(index)) check_alike(earlier, relays[index]);
    stream.marks_invalid |= relays[index].stream.marks_invalid;
  }
  stream.shape.insert(stream.shape.begin(), count);
  stream.test_pattern.clear();
  return {std::move(stream), joined_origin(relays, count)};
}

std::vector<std::byte> blank_element(const StreamInfo& stream) {
  std::vector<std::byte> element(size_of(stream.dtype));
  if (!has_invalid_value(stream)) return element;
  if (is_signed_integer(stream.dtype)) {
    element.back() = std::byte{0x80};
  } else {  // All ones are an unsigned type's highest value, and a NaN in every float type.
    std::ranges::fill(element, std::byte{0xff});
  }
  return element;
}

}  // namespace headrace
