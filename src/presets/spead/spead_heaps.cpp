#include "presets/spead/spead_heaps.hpp"

#include <algorithm>

namespace headrace::spead {

void Heaps::learn(Extent listed, bool guessed, Heap& heap) {
  const bool wrong = guessed && listed.size > 0 && heap.data.start != listed.start;
  heap.basis = wrong ? Basis::guessed_wrong : Basis::listed;
  heap.data = listed;
  if (heap.length == 0 && listed.size > 0) without_length_ = listed;
  if (heap.length == 0) return;
  if (listed.size > 0) data_is_last_ = listed.start + listed.size == heap.length;
  if (by_length_.size() == kLengthsRemembered) by_length_.clear();
  const auto [known, fresh] = by_length_.try_emplace(heap.length, listed);
  if (known->second != listed) known->second.reset();
}

void Heaps::guess(std::uint64_t usual_bytes, Heap& heap) const {
  const auto alike = by_length_.find(heap.length);
  heap.basis = Basis::guessed;
  if (heap.length == 0) {
    heap.data = without_length_.value_or(Extent{0, usual_bytes});
  } else if (alike != by_length_.end()) {
    heap.data = alike->second.value_or(Extent{0, usual_bytes});
    heap.basis = alike->second ? Basis::alike : Basis::unknown;
  } else {
    // The data is taken to end the heap, since descriptors come first, and only some heaps have
    // them.
    const std::uint64_t size = std::min(heap.length, usual_bytes);
    heap.data = {heap.length - size, size};
    if (!data_is_last_) heap.basis = Basis::unknown;
  }
}

const Heaps::Heap& Heaps::recall(std::uint64_t counter, std::uint64_t length,
                                 const std::optional<Extent>& listed, std::uint64_t usual_bytes,
                                 std::span<std::uint64_t> items) {
  const std::size_t index = counter % kHeapsRemembered;
  Heap& heap = heaps_[index];
  const bool known = heap.counter == counter && heap.length == length;
  heap.counter = counter;
  heap.length = length;
  // Some senders repeat the list in every packet.
  if (listed && (!known || heap.basis != Basis::listed || heap.data != *listed)) {
    learn(*listed, known && (heap.basis == Basis::guessed || heap.basis == Basis::alike), heap);
  } else if (!known) {
    guess(usual_bytes, heap);
  }
  for (std::size_t i = 0; i < items.size(); ++i) {
    std::uint64_t& remembered = items_[index * items.size() + i];
    if (items[i] == kAbsent && known) items[i] = remembered;
    remembered = items[i];
  }
  return heap;
}

}  // namespace headrace::spead
