// VDIF, the VLBI Data Interchange Format. Each datagram holds one of its data frames, which this
// code calls a packet, since a frame is what the relay assembles.
#pragma once

#include <cstdint>

#include "core/bytes.hpp"

namespace headrace::vdif {

inline constexpr std::uint32_t kHeaderBytes = 32;
inline constexpr std::uint32_t kLegacyHeaderBytes = 16;
/// The VDIF Transport Protocol (VTP) puts a packet count of this size before the header.
inline constexpr std::uint32_t kVtpBytes = 8;
inline constexpr std::uint32_t kLengthUnit = 8;
inline constexpr std::uint32_t kThreadIds = 1024;
inline constexpr std::uint32_t kMaxPerSecond = 1U << 24U;

/// The four little-endian words that every header has.
class Header {
 public:
  explicit Header(const std::byte* at)
      : time_(load<std::uint64_t>(at)), kind_(load<std::uint64_t>(at + 8)) {}

  [[nodiscard]] std::uint32_t seconds() const { return time_ & 0x3fffffffU; }
  [[nodiscard]] bool is_legacy() const { return (time_ >> 30U & 1U) != 0; }
  [[nodiscard]] bool is_invalid() const { return (time_ >> 31U & 1U) != 0; }
  /// The packet's number within its second.
  [[nodiscard]] std::uint32_t number() const { return time_ >> 32U & 0xffffffU; }
  /// The half-years from 2000 to the moment from which `seconds` counts.
  [[nodiscard]] std::uint32_t reference_epoch() const { return time_ >> 56U & 0x3fU; }
  [[nodiscard]] std::uint32_t packet_bytes() const { return (kind_ & 0xffffffU) * kLengthUnit; }
  [[nodiscard]] std::uint32_t channels() const { return 1U << (kind_ >> 24U & 0x1fU); }
  [[nodiscard]] std::uint32_t version() const { return kind_ >> 29U & 7U; }
  [[nodiscard]] std::uint32_t station() const { return kind_ >> 32U & 0xffffU; }
  [[nodiscard]] std::uint32_t thread() const { return kind_ >> 48U & 0x3ffU; }
  [[nodiscard]] std::uint32_t bits() const { return (kind_ >> 58U & 0x1fU) + 1; }
  [[nodiscard]] bool is_complex() const { return kind_ >> 63U != 0; }

  [[nodiscard]] std::uint32_t bytes() const {
    return is_legacy() ? kLegacyHeaderBytes : kHeaderBytes;
  }
  /// One number for all that must stay the same within a run. The reference epoch and the legacy
  /// bit take the place of the thread id.
  [[nodiscard]] std::uint64_t setup() const {
    return (kind_ & ~(0x3ffULL << 48U)) | (time_ >> 56U & 0x3fU) << 48U |
           (time_ >> 30U & 1U) << 54U;
  }

 private:
  std::uint64_t time_;
  std::uint64_t kind_;
};

/// The Unix time of a header's second. VDIF counts leap seconds, and Unix time does not.
std::uint64_t unix_seconds(std::uint32_t reference_epoch, std::uint32_t seconds);

}  // namespace headrace::vdif
