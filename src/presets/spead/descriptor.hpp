// SPEAD's descriptors, which give the type, byte order and shape of an item.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"
#include "headrace/types.hpp"

namespace headrace::spead {

/// The type and shape of a frame or of an item.
struct ArrayType {
  DType dtype = DType::uint8;
  bool big_endian = false;  ///< It means nothing for elements of one byte.
  std::vector<std::uint64_t> shape;

  /// The type of a part of this many bytes: the last axes that fit, and one more for the rest.
  [[nodiscard]] ArrayType part(std::uint64_t bytes) const;
  /// Such as "[64, 2] big-endian int16".
  [[nodiscard]] std::string text() const;
};

/// What a descriptor says of an item whose elements are numbers of one type.
struct Descriptor {
  /// NumPy's letter for the kind of number, which is `u`, `i`, `f` or `c`.
  char kind = 'u';
  std::uint32_t bits = 8;
  bool big_endian = true;
  std::uint64_t item = 0;
  /// The last axis varies fastest. One length may be 0, and then follows from the item's size.
  std::vector<std::uint64_t> shape;

  /// Reads the SPEAD packet that is a descriptor's value. Returns nothing if it is malformed, or if
  /// it describes text or a record of different types.
  static std::optional<Descriptor> parse(Bytes packet);

  /// Returns nothing unless a frame can have these elements, and the shape fills `item_bytes`.
  [[nodiscard]] std::optional<ArrayType> array(std::uint64_t item_bytes) const;
};

/// These make a descriptor's value, in SPEAD-64-48.
std::vector<std::byte> describe_array(std::uint64_t item, std::string_view name,
                                      const ArrayType& type);
std::vector<std::byte> describe_immediate(std::uint64_t item, std::string_view name);
/// Makes a heap of one packet that holds one such value.
std::vector<std::byte> descriptor_heap(std::uint64_t counter, Bytes descriptor);

}  // namespace headrace::spead
