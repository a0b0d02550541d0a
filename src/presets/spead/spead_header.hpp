// SPEAD version 4, in both flavours.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/bytes.hpp"

namespace headrace::spead {

inline constexpr std::uint16_t kMagic = 0x5304;
inline constexpr std::uint32_t kItemBytes = 8;
inline constexpr std::size_t kMaxItems = 256;
inline constexpr std::uint64_t kAbsent = ~std::uint64_t{0};

enum Id : std::uint8_t {
  kCounter = 1,
  kHeapLength,
  kHeapOffset,
  kPayloadLength,
  kDescriptor,
  kControl
};

/// These are for writing SPEAD-64-48, whose ids have 15 bits after the flag for an immediate.
inline constexpr std::uint64_t kFlavour = 0x0206;
inline constexpr std::uint64_t kImmediate = 0x8000;
inline void store_item(std::byte* at, std::uint64_t id, std::uint64_t value) {
  store_big(at, id << 48U | (value << 16U >> 16U));
}

struct Item {
  bool immediate;
  std::uint64_t id;
  std::uint64_t value;  ///< For an item that is not immediate, its offset in the heap.
};

/// Where a heap's data item lies.
struct Extent {
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  bool operator==(const Extent&) const = default;
};

class Header {
 public:
  /// Returns nothing unless `head` holds a whole SPEAD header.
  static std::optional<Header> of(Bytes head) {
    if (head.size() < kItemBytes || load_big<std::uint16_t>(head.data()) != kMagic) return {};
    const unsigned id_bytes = load<std::uint8_t>(&head[2]);
    const unsigned address_bytes = load<std::uint8_t>(&head[3]);
    const std::size_t bytes = std::size_t{kItemBytes} * load_big<std::uint16_t>(&head[6]);
    if (id_bytes == 0 || address_bytes == 0 || id_bytes + address_bytes != kItemBytes ||
        kItemBytes + bytes > head.size()) {
      return {};
    }
    return Header(head.subspan(kItemBytes, bytes), 8 * address_bytes);
  }

  [[nodiscard]] std::size_t bytes() const { return kItemBytes + items_.size(); }
  [[nodiscard]] std::size_t count() const { return items_.size() / kItemBytes; }
  [[nodiscard]] std::uint64_t value_mask() const { return (std::uint64_t{1} << value_bits_) - 1; }
  [[nodiscard]] std::size_t address_bytes() const { return value_bits_ / 8; }
  Item operator[](std::size_t index) const {
    const auto word = load_big<std::uint64_t>(&items_[index * kItemBytes]);
    return {word >> 63U != 0, word << 1U >> (value_bits_ + 1), word & value_mask()};
  }

  [[nodiscard]] std::optional<std::uint64_t> immediate(std::uint64_t id) const {
    for (std::size_t i = 0; i < count(); ++i) {
      if (const Item item = (*this)[i]; item.immediate && item.id == id) return item.value;
    }
    return std::nullopt;
  }
  /// The id of the item for which `data` gave this extent.
  [[nodiscard]] std::uint64_t id_of(Extent data) const {
    std::uint64_t id = 0;
    for (std::size_t i = 0; i < count(); ++i) {
      // Of the items that start at one address, all but the last are empty.
      const Item item = (*this)[i];
      if (!item.immediate && item.id != 0 && item.value == data.start) id = item.id;
    }
    return id;
  }

  /// Returns the extent of the item `wanted`, or else of the largest item. An item ends where the
  /// next one starts, so in a heap of unknown length the last item seems huge. In such a heap, an
  /// item of exactly `expected_size` is preferred.
  [[nodiscard]] Extent data(std::optional<std::uint64_t> wanted, std::uint64_t heap_length,
                            std::uint64_t expected_size = 0) const {
    Extent largest;
    for (std::size_t i = 0; i < count(); ++i) {
      const Item item = (*this)[i];
      if (item.immediate || item.id <= kControl || item.id != wanted.value_or(item.id)) continue;
      std::uint64_t end = std::max(heap_length, item.value);
      for (std::size_t j = 0; j < count(); ++j) {
        const Item other = (*this)[j];
        const bool follows = other.value > item.value || (other.value == item.value && j > i);
        if (!other.immediate && other.id != 0 && follows) end = std::min(end, other.value);
      }
      if (heap_length == kAbsent && end - item.value == expected_size)
        return {item.value, expected_size};
      if (end - item.value > largest.size) largest = {item.value, end - item.value};
    }
    return largest;
  }

 private:
  Header(Bytes items, unsigned value_bits) : items_(items), value_bits_(value_bits) {}

  Bytes items_;
  unsigned value_bits_;
};

}  // namespace headrace::spead
