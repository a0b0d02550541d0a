// The keys of `preset: spead`, and how `headrace inspect` recognises the format.
#include <fmt/ranges.h>

#include <numeric>
#include <set>

#include "presets/preset_table.hpp"
#include "presets/spead/descriptor_collector.hpp"
#include "presets/spead/heap_grid.hpp"
#include "presets/spead/spead.hpp"
#include "presets/spead/spead_header.hpp"

namespace headrace {
namespace {

LayoutSpec read_spead(const PresetRequest& request) {
  const Setting* item = request.layout.find("item");
  std::optional<spead::ArrayType> frame;
  if (request.big_endian) frame = {request.dtype, *request.big_endian, request.shape};
  return spead_layout(request.frame_bytes,
                      item != nullptr ? std::optional(item->count(7, 0x7fffff)) : std::nullopt,
                      frame);
}

/// Takes the frame's type and shape from the descriptor of the heaps' data, if the capture has one.
void apply_spead_descriptor(const Samples& packets, std::uint64_t data_bytes, Guess& guess) {
  spead::DescriptorCollector collector;
  ValueCounts<std::uint64_t> items;
  for (const Sample* packet : packets) {
    const auto header = spead::Header::of(packet->head);
    if (!header) continue;
    collector.add(packet->flow, *header, packet->head);
    const std::uint64_t length = header->immediate(spead::kHeapLength).value_or(0);
    const spead::Extent data = header->data({}, length != 0 ? length : spead::kAbsent, data_bytes);
    if (data.size == data_bytes || (length == 0 && data.size > 0)) items.add(header->id_of(data));
  }
  const spead::Descriptor* descriptor = collector.find(items.mode());
  if (descriptor == nullptr) return;
  if (const auto array = descriptor->array(data_bytes)) {
    guess.shape = array->shape;
    guess.dtype = array->dtype;
    guess.big_endian = array->big_endian;
    guess.shape_comment =
        fmt::format("From the descriptor of item {:#x}, the largest.", items.mode());
    guess.dtype_comment = "From the descriptor.";
  } else {
    guess.dtype_comment =
        fmt::format("Guess: raw bytes, as no frame fits the descriptor's [{}] elements of {} bits.",
                    fmt::join(descriptor->shape, ", "), descriptor->bits);
  }
}

std::optional<Guess> recognise_spead(const Samples& samples) {
  ValueCounts<std::uint64_t> sizes;
  struct Unmeasured {
    std::uint64_t end = 0;
    std::optional<spead::Header> items;
  };
  std::map<std::uint64_t, Unmeasured> unmeasured;  // Heaps that do not give their length.
  std::set<std::uint64_t> counters;
  std::set<std::uint64_t> own_items;
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    const auto header = spead::Header::of(sample.head);
    if (!header) return false;
    std::map<std::uint64_t, std::uint64_t> immediates;
    for (std::size_t i = 0; i < header->count(); ++i) {
      if (const spead::Item item = (*header)[i]; item.immediate) immediates[item.id] = item.value;
    }
    counters.insert(immediates[spead::kCounter]);
    if (const std::uint64_t length = immediates[spead::kHeapLength]; length != 0) {
      const std::uint64_t size = header->data({}, length).size;
      sizes.add(size, size);
    } else {
      Unmeasured& heap = unmeasured[immediates[spead::kCounter]];
      heap.end =
          std::max(heap.end, immediates[spead::kHeapOffset] + immediates[spead::kPayloadLength]);
      if (header->data({}, spead::kAbsent).size > 0) heap.items = header;
    }
    for (const auto& [id, value] : immediates) {
      if (id > spead::kControl && own_items.size() < 8) own_items.insert(id);
    }
    return true;
  });
  for (const auto& [counter, heap] : unmeasured) {
    const std::uint64_t size = heap.items ? heap.items->data({}, heap.end).size : 0;
    sizes.add(size, size);
  }
  if (packets.empty() || sizes.mode() == 0) return std::nullopt;
  Guess guess = Guess::of_preset("spead", "SPEAD", {sizes.mode()});
  guess.shape_comment = "Guess: a frame for each heap's largest item.";
  apply_spead_descriptor(packets, sizes.mode(), guess);
  std::uint64_t step = 0;
  ValueCounts<std::uint64_t> steps;
  for (auto next = std::next(counters.begin()); next != counters.end(); ++next) {
    step = std::gcd(step, *next - *std::prev(next));
    steps.add(*next - *std::prev(next));
  }
  if (steps.mode() > 1) guess.set_step(step == steps.mode() ? step : 0);
  for (const std::uint64_t id : own_items)
    guess.layout.push_back({fmt::format("# fields: {{item: {{spead_item: {:#x}}}}}", id),
                            "An item that its packets have."});
  // The heaps of one flow are whole in themselves, and their counter puts them in order.
  if (std::ranges::all_of(packets,
                          [&](const Sample* one) { return one->flow == packets[0]->flow; }))
    return guess;
  auto grid = spead::guess_heap_grid(packets, guess, sizes.mode());
  if (!grid) return guess;
  grid->fallbacks = {guess};
  return grid;
}

}  // namespace

PresetType preset_types::spead() { return {{"item"}, read_spead, recognise_spead}; }

}  // namespace headrace
