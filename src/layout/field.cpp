#include "layout/field.hpp"

#include <type_traits>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace headrace {

Field Field::of_type(std::string name, std::uint32_t at, std::string_view type) {
  const std::string wanted = lower_case(type);
  for (std::uint32_t bytes = 1; bytes <= 8; ++bytes) {
    const std::string stem = fmt::format("u{}", 8 * bytes);
    if (wanted == stem && bytes > 1) {
      reject("'{0}' needs a byte order: write {1}be (network order) or {1}le", type, stem);
    }
    if (wanted == stem || wanted == stem + "le" || wanted == stem + "be") {
      const std::endian order = wanted.ends_with("be") ? std::endian::big : std::endian::little;
      return {std::move(name), at, bytes, order, 0, 8 * bytes, false};
    }
  }
  reject("'{}' is not a field type; use u8, or u16, u24, u32, u40, u48 or u64 with be or le", type);
}

void Field::write(std::span<std::byte> packet, std::uint64_t value) const {
  const auto in_memory = [&](std::uint64_t number) {
    const std::uint64_t word = (number & highest()) << shift;
    return order == std::endian::big ? __builtin_bswap64(word << (64 - 8 * bytes)) : word;
  };
  const auto change = [&](auto size) {
    std::uint64_t raw = 0;
    std::memcpy(&raw, packet.data() + at, size);
    raw = (raw & ~in_memory(highest())) | in_memory(value);
    std::memcpy(packet.data() + at, &raw, size);
  };
  // A copy of fixed size is one instruction.
  if (at + sizeof value <= packet.size())
    return change(std::integral_constant<std::size_t, sizeof value>());
  change(bytes);
}

}  // namespace headrace
