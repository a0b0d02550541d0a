#include "headrace/types.hpp"

#include <array>
#include <functional>
#include <numeric>

#include "core/names.hpp"
#include "headrace/delivery.hpp"

namespace headrace {
namespace {

constexpr std::array<std::string_view, 15> kDTypeNames{
    "uint8",   "int8",    "uint16",  "int16",     "uint32",     "int32",    "uint64", "int64",
    "float16", "float32", "float64", "complex64", "complex128", "bfloat16", "bool"};
constexpr std::array<std::size_t, 15> kDTypeSizes{1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8, 8, 16, 2, 1};
constexpr std::array<std::string_view, 4> kMemoryNames{"auto", "host", "pinned", "device"};

std::size_t bytes_of(DType dtype, const std::vector<std::uint64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_of(dtype), std::multiplies<>());
}

}  // namespace

std::string_view name_of(DType dtype) { return kDTypeNames.at(static_cast<std::size_t>(dtype)); }
std::string_view name_of(MemoryKind kind) {
  return kMemoryNames.at(static_cast<std::size_t>(kind));
}
std::string_view name_of(Movement movement) {
  constexpr std::array<std::string_view, 4> kNames{"copied", "zero-copy", "staged", "emulated"};
  return kNames.at(static_cast<std::size_t>(movement));
}
std::size_t size_of(DType dtype) { return kDTypeSizes.at(static_cast<std::size_t>(dtype)); }

DType parse_dtype(std::string_view text) {
  const auto numbers = std::span(kDTypeNames).first(static_cast<std::size_t>(DType::boolean));
  return static_cast<DType>(choose(text, numbers));
}
DType parse_dtype_or_bool(std::string_view text) {
  return static_cast<DType>(choose(text, kDTypeNames));
}
MemoryKind parse_memory_kind(std::string_view text) {
  return static_cast<MemoryKind>(choose(text, kMemoryNames));
}

std::size_t ArrayType::size_bytes() const { return bytes_of(dtype, shape); }
std::size_t StreamInfo::frame_bytes() const { return varies ? 0 : bytes_of(dtype, shape); }

}  // namespace headrace
