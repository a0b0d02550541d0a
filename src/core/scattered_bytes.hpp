#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/bytes.hpp"

namespace headrace {

/// The table of a datagram's pieces, for `Residence::scattered`.
///
/// The parser and the assembler treat a payload as one range of addresses, which they offset,
/// divide and coalesce, but never read. A scattered datagram therefore has a `handle`, which is
/// only a number: the address of its table, scaled so that each table stands for kMaxBytes handles.
/// A handle plus an offset within the datagram leads back to the table and to that offset, and the
/// handles of neighbouring tables are evenly spaced, so that they can be coalesced.
class alignas(64) ScatteredBytes {
 public:
  static constexpr std::size_t kMaxPieces = 6;
  static constexpr std::size_t kMaxBytes = 16384;

  /// Appends a piece. Returns false if the table cannot take it.
  bool add(Bytes piece) {
    const std::size_t end = (count_ == 0 ? 0 : ends_[count_ - 1]) + piece.size();
    if (count_ == kMaxPieces || end >= kMaxBytes) return false;
    starts_[count_] = piece.data();
    ends_[count_++] = static_cast<std::uint16_t>(end);
    return true;
  }

  /// Stands for the first byte, for as long as the table stays where it is. It must not be read.
  [[nodiscard]] const std::byte* handle() const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(this) * kScale);
  }

  /// Calls `visit` with each contiguous part of the `size` bytes at a handle, in order.
  template <typename Visit>
  static void for_each_piece(const std::byte* handle, std::size_t size, Visit visit) {
    const auto number = reinterpret_cast<std::uintptr_t>(handle);
    const std::size_t from = number % kMaxBytes;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto& table = *reinterpret_cast<const ScatteredBytes*>((number - from) / kScale);
    for (std::size_t i = 0, start = 0; i < table.count_; start = table.ends_[i++]) {
      const std::size_t begin = std::max(from, start);
      const std::size_t end = std::min<std::size_t>(from + size, table.ends_[i]);
      if (begin < end) visit(Bytes(table.starts_[i] + (begin - start), end - begin));
    }
  }

 private:
  // Linux gives a process addresses of at most 56 bits, so scaling one does not overflow.
  static constexpr std::size_t kScale = kMaxBytes / 64;

  std::array<const std::byte*, kMaxPieces> starts_{};
  std::array<std::uint16_t, kMaxPieces> ends_{};
  std::uint16_t count_ = 0;
};
static_assert(sizeof(ScatteredBytes) == 64);

}  // namespace headrace
