#pragma once

#include <cstdint>

#include "core/bytes.hpp"

namespace headrace {

/// Adds bytes to a one's complement sum of 16-bit words (RFC 1071). Data that includes its right
/// checksum sums to 0xffff.
inline std::uint16_t internet_sum(Bytes bytes, std::uint64_t sum = 0) {
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2)
    sum += load_big<std::uint16_t>(&bytes[at]);
  if (bytes.size() % 2 != 0) sum += std::to_integer<unsigned>(bytes.back()) << 8U;
  while (sum > 0xffff) sum = (sum & 0xffffU) + (sum >> 16U);
  return static_cast<std::uint16_t>(sum);
}

}  // namespace headrace
