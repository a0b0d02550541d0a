#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "presets/spead/spead_header.hpp"

namespace headrace::spead {

/// Remembers where the data lies in one flow's recent heaps, and what their immediate items were.
///
/// Often only the first packet of a heap lists the items. If a packet arrives before its heap's
/// list, the arrangement of earlier heaps with the same length is assumed, unless those differed.
/// Without such heaps it is guessed.
class Heaps {
 public:
  /// How it is known where a heap's data lies. From `unknown` on, packets cannot be placed.
  enum class Basis : std::uint8_t { listed, alike, guessed, unknown, guessed_wrong };
  struct Heap {
    std::uint64_t counter = kAbsent;
    std::uint64_t length = 0;  ///< It is 0 if the packets do not say.
    Extent data;
    Basis basis = Basis::listed;
  };

  /// `items` is the number of immediate items to remember for each heap.
  explicit Heaps(std::size_t items) : items_(kHeapsRemembered * items) {}

  /// Returns a packet's heap, and fills in those of `items` that are `kAbsent`. `listed` is where
  /// the data lies, if the packet says so. A guess assumes `usual_bytes` of data.
  const Heap& recall(std::uint64_t counter, std::uint64_t length,
                     const std::optional<Extent>& listed, std::uint64_t usual_bytes,
                     std::span<std::uint64_t> items);
  /// Later heaps may have the same counters, with other items.
  void forget_heaps() { heaps_.assign(kHeapsRemembered, {}); }
  [[nodiscard]] bool knows(std::uint64_t counter) const {
    return heaps_[counter % kHeapsRemembered].counter == counter;
  }

 private:
  // It is a prime, since heap counters go in steps.
  static constexpr std::size_t kHeapsRemembered = 4093;
  static constexpr std::size_t kLengthsRemembered = 256;

  void learn(Extent listed, bool guessed, Heap& heap);
  void guess(std::uint64_t usual_bytes, Heap& heap) const;

  std::vector<Heap> heaps_{kHeapsRemembered};
  std::vector<std::uint64_t> items_;
  std::optional<Extent> without_length_;
  // The data's extent for each heap length. It is unset if heaps of that length have differed.
  std::map<std::uint64_t, std::optional<Extent>> by_length_;
  bool data_is_last_ = true;
};

}  // namespace headrace::spead
