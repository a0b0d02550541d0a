#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/bytes.hpp"
#include "core/field_rules.hpp"

namespace headrace {

/// An unsigned number in a packet's header.
struct Field {
  using Rule = KeepRule;

  std::string name;
  std::uint32_t at = 0;
  std::uint32_t bytes = 1;
  std::endian order = std::endian::little;
  std::uint32_t shift = 0;
  std::uint32_t bits = 8;
  bool skips_zero = false;
  std::uint64_t spead_item = 0;
  Rule rule = Rule::first;  ///< It applies if the field is kept.
  bool in_record = false;   ///< `at` counts from the start of each record.

  /// Makes a field from a type such as `u16be`. Throws InputError.
  static Field of_type(std::string name, std::uint32_t at, std::string_view type);

  /// Makes a field with no fixed offset in the header, whose value a preset's code supplies.
  static Field coded(std::string name, std::uint32_t bits) {
    return {std::move(name), 0, 0, std::endian::little, 0, bits};
  }

  [[nodiscard]] bool is_coded() const { return bytes == 0; }
  [[nodiscard]] std::uint32_t end() const { return at + bytes; }
  [[nodiscard]] std::uint64_t lowest() const { return skips_zero ? 1 : 0; }
  [[nodiscard]] std::uint64_t highest() const { return ~std::uint64_t{0} >> (64 - bits); }

  /// The packet must have at least `end()` bytes.
  [[nodiscard]] std::uint64_t read(Bytes packet) const { return word(packet) >> shift & highest(); }
  /// Leaves the word's other bits alone.
  void write(std::span<std::byte> packet, std::uint64_t value) const;

 private:
  [[nodiscard]] std::uint64_t word(Bytes packet) const {
    std::uint64_t raw = 0;
    if (at + sizeof raw <= packet.size()) {
      // A copy of fixed size is one instruction.
      std::memcpy(&raw, packet.data() + at, sizeof raw);
    } else {
      std::memcpy(&raw, packet.data() + at, bytes);
    }
    const std::uint32_t unused = 64 - 8 * bytes;
    return (order == std::endian::big ? __builtin_bswap64(raw) : raw << unused) >> unused;
  }
};

}  // namespace headrace
