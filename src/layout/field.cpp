#include "layout/field.hpp"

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
  std::uint64_t raw = (word(packet) & ~(highest() << shift)) | (value & highest()) << shift;
  if (order == std::endian::big) raw = __builtin_bswap64(raw << (64 - 8 * bytes));
  std::memcpy(packet.data() + at, &raw, bytes);
}

}  // namespace headrace
