#include "presets/spead/heap_grid.hpp"

#include <fmt/ranges.h>

#include <numeric>
#include <set>

#include "core/frame_limits.hpp"
#include "presets/spead/spead_header.hpp"

namespace headrace::spead {
namespace {

using Immediates = std::map<std::uint64_t, std::uint64_t>;

/// The values that one item takes.
struct Axis {
  std::uint64_t id = 0;
  std::uint64_t lowest = 0;
  std::uint64_t step = 0;
  std::uint64_t count = 0;  ///< From the lowest to the highest, whether seen or not.
  std::size_t seen = 0;
  bool rises = false;  ///< Whether it has moved on for good between the first heaps and the last.

  [[nodiscard]] std::string name() const { return fmt::format("item_{:x}", id); }
};

/// Returns the immediate items of each heap that has data, in the order of arrival. Of heaps with
/// the same items, it returns only the first.
std::vector<Immediates> data_heaps(const Samples& packets) {
  std::vector<Immediates> heaps;
  std::set<Immediates> seen;
  for (const Sample* packet : packets) {
    const auto header = Header::of(packet->head);
    if (!header || header->data({}, kAbsent).size == 0) continue;
    Immediates items;
    for (std::size_t i = 0; i < header->count(); ++i) {
      if (const Item item = (*header)[i]; item.immediate && item.id > kControl)
        items[item.id] = item.value;
    }
    if (!items.empty() && seen.insert(items).second) heaps.push_back(std::move(items));
  }
  return heaps;
}

std::optional<Axis> axis_of(std::uint64_t id, const std::vector<Immediates>& heaps) {
  std::vector<std::uint64_t> values;
  for (const Immediates& heap : heaps) {
    if (!heap.contains(id)) return std::nullopt;
    values.push_back(heap.at(id));
  }
  const std::set<std::uint64_t> distinct(values.begin(), values.end());
  Axis axis{.id = id, .lowest = *distinct.begin(), .seen = distinct.size()};
  for (const std::uint64_t value : distinct) axis.step = std::gcd(axis.step, value - axis.lowest);
  if (axis.step == 0) return std::nullopt;
  axis.count = (*distinct.rbegin() - axis.lowest) / axis.step + 1;
  const std::size_t quarter = (values.size() + 3) / 4;
  axis.rises = std::ranges::max(std::span(values).first(quarter)) <
               std::ranges::min(std::span(values).last(quarter));
  return axis;
}

}  // namespace

std::optional<Guess> guess_heap_grid(const Samples& packets, const Guess& one_heap,
                                     std::size_t data_bytes) {
  const std::size_t most_axes = std::min<std::size_t>(4, kMaxAxes - one_heap.shape.size());
  const std::vector<Immediates> heaps = data_heaps(packets);
  if (heaps.empty()) return std::nullopt;
  std::optional<Axis> time;
  std::vector<Axis> axes;
  for (const auto& [id, value] : heaps.front()) {
    const auto axis = axis_of(id, heaps);
    if (!axis) continue;
    if (!axis->rises) {
      axes.push_back(*axis);
    } else if (!time || axis->seen > time->seen) {
      time = axis;
    }
  }
  if (!time || axes.empty() || axes.size() > most_axes) return std::nullopt;
  std::size_t cells = 1;
  for (const Axis& axis : axes) {
    cells *= axis.seen;
    if (axis.seen != axis.count || cells > heaps.size()) return std::nullopt;
  }
  if (fraction(heaps.size(), cells * time->seen) < 0.6) return std::nullopt;

  Guess guess = Guess::of_preset("spead", fmt::format("SPEAD, {} heaps in a frame", cells), {});
  guess.shape_comment = "Guess: an axis for each item that varies, and a heap's largest item.";
  const auto declare = [&](const Axis& axis) {
    guess.layout.push_back({fmt::format("  {}: {{spead_item: {:#x}}}", axis.name(), axis.id), ""});
  };
  guess.layout.push_back({"fields:", ""});
  declare(*time);
  std::vector<std::string> terms;
  std::size_t stride = cells * data_bytes;
  for (const Axis& axis : axes) {
    declare(axis);
    guess.shape.push_back(axis.count);
    stride /= axis.count;
    const std::string value =
        axis.lowest == 0 ? axis.name() : fmt::format("({} - {})", axis.name(), axis.lowest);
    terms.push_back(axis.step == 1 ? fmt::format("{} * {}", value, stride)
                                   : fmt::format("{} / {} * {}", value, axis.step, stride));
  }
  guess.shape.insert(guess.shape.end(), one_heap.shape.begin(), one_heap.shape.end());
  guess.dtype = one_heap.dtype;
  guess.dtype_comment = one_heap.dtype_comment;
  guess.big_endian = one_heap.big_endian;
  guess.layout.push_back({"frame_id: " + time->name(), "Guess: this item rises as time does."});
  guess.set_step(time->count > 2 * time->seen ? 0 : time->step);
  guess.layout.push_back({fmt::format("position: {} + offset", fmt::join(terms, " + ")),
                          "Guess: a frame spans the values in the capture."});
  return guess;
}

}  // namespace headrace::spead
