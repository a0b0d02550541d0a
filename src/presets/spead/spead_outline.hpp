#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "presets/spead/spead_header.hpp"

namespace headrace::spead {

/// A header without the values of its immediate items. A sender's headers mostly have the same
/// outline, so their items are searched only when it changes.
class Outline {
 public:
  /// `wanted` has the ids of the immediate items to find, beyond the standard ones.
  explicit Outline(std::span<const std::uint64_t> wanted = {});

  /// Takes the outline of `header`, which `head` begins with.
  void learn(const Header& header, Bytes head);
  /// Whether `head` begins with a header of this outline. The other calls need one that does.
  [[nodiscard]] bool fits(Bytes head) const {
    if (words_.empty() || head.size() < bytes()) return false;
    std::uint64_t differences = 0;
    const std::byte* at = head.data();
    for (const auto& [bits, mask] : words_) {
      differences |= (load<std::uint64_t>(at) ^ bits) & mask;
      at += kItemBytes;
    }
    return differences == 0;
  }

  [[nodiscard]] std::size_t bytes() const { return words_.size() * kItemBytes; }
  /// Whether it says where in the heap any item lies.
  [[nodiscard]] bool lists_items() const { return lists_items_; }
  [[nodiscard]] bool lists_descriptors() const { return lists_descriptors_; }
  /// These give the value of an immediate item, or `kAbsent`.
  [[nodiscard]] std::uint64_t standard(Bytes head, Id id) const { return value(head, id - 1U); }
  [[nodiscard]] std::uint64_t wanted(Bytes head, std::size_t index) const {
    return value(head, kControl + index);
  }
  /// Gives what `Header::data` does. `wanted` must be the same in every call.
  Extent data(Bytes head, std::optional<std::uint64_t> wanted, std::uint64_t heap_length,
              std::uint64_t expected_size);

 private:
  /// A word as it lies in memory, and which of its bits belong to the outline.
  struct Word {
    std::uint64_t bits;
    std::uint64_t mask;
  };
  struct Sought {
    std::uint64_t id;
    std::size_t at = 0;  ///< The item's offset in the header, or 0 if it has none.
  };
  struct Found {
    std::uint64_t heap_length;
    std::uint64_t expected_size;
    Extent data;
  };

  [[nodiscard]] std::uint64_t value(Bytes head, std::size_t index) const {
    const std::size_t at = sought_[index].at;
    return at != 0 ? load_big<std::uint64_t>(&head[at]) & value_mask_ : kAbsent;
  }

  std::vector<Word> words_;
  std::vector<Sought> sought_;  // The standard items, and then the wanted ones.
  std::uint64_t value_mask_ = 0;
  bool lists_items_ = false;
  bool lists_descriptors_ = false;
  std::optional<Found> found_;
};

}  // namespace headrace::spead
