// How samples of any number of bits lie in bytes. The CPU and the kernels share this.
#pragma once

#include <bit>
#include <cstdint>

#include "compute/element.hpp"

namespace headrace {

struct Packing {
  enum class Order : std::uint8_t {
    big,     ///< A stream of bits, with the highest bit first.
    little,  ///< A stream of bits, with the lowest bit first.
    gige,    ///< Pairs in 3 bytes: each sample's high 8 bits, with both samples' low bits between.
  };
  static constexpr std::uint32_t kMaxBits = 32;
  /// A float32 holds every sample of up to this many bits exactly.
  static constexpr std::uint32_t kMaxFloatBits = 24;
  static constexpr std::uint32_t kMaxLevelBits = 8;

  std::uint32_t bits = 0;  ///< 0 for elements that are not packed.
  bool is_signed = false;  ///< Never set together with `levels`.
  Order order = Order::big;
  /// If set, the value of each code, in the processor's memory.
  const float* levels = nullptr;

  /// The bits from one sample to the next. Eight samples therefore fill this many bytes.
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t stride() const {
    return order == Order::gige ? 12 : bits;
  }

  /// Extracts the sample that begins `at` bits into `window`, a little-endian load. `at` must be
  /// below 32. A signed sample is extended to 32 bits.
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t code(std::uint64_t window, std::uint32_t at) const {
    const std::uint32_t spare = 32 - bits;
    const auto low = static_cast<std::uint32_t>(window >> at);
    std::uint32_t top = low << spare;  // The sample is now in the highest bits.
    if (order == Order::big) top = static_cast<std::uint32_t>(swap_bytes(window) << at >> 32U);
    if (order == Order::gige) {
      const bool is_second = at % 8 != 0;
      top = (is_second ? low >> 4U : low) << 24U |
            ((is_second ? low : low >> 8U) << spare & 0xffffffU);
    }
    return is_signed ? static_cast<std::uint32_t>(static_cast<std::int32_t>(top) >> spare)
                     : top >> spare;
  }

  HEADRACE_PORTABLE void value_of(std::uint32_t code, float& number) const {
    if (levels != nullptr) {
      number = levels[code];
    } else {
      number = is_signed ? static_cast<float>(static_cast<std::int32_t>(code))
                         : static_cast<float>(code);
    }
  }
  HEADRACE_PORTABLE void value_of(std::uint32_t code, ExactInteger& number) const {
    number = {is_signed ? std::int64_t{static_cast<std::int32_t>(code)} : std::int64_t{code},
              false};
  }

  /// Whether the kernels have a faster way for this packing, which takes four samples from one
  /// load.
  [[nodiscard]] HEADRACE_PORTABLE bool has_groups() const {
    return levels == nullptr && bits == stride() && (bits == 4 || bits == 10 || bits == 12);
  }
  /// Extracts sample `lane` of such a group. `window` is a little-endian load from its first byte.
  [[nodiscard]] HEADRACE_PORTABLE float sample_of_group(std::uint64_t window,
                                                        std::uint32_t lane) const {
    const std::uint32_t at = lane * bits;
    std::uint64_t low = window >> at;  // The sample is now in the lowest bits.
    if (order == Order::big) low = swap_bytes(window) >> (64 - at - bits);
    if (order == Order::gige && lane % 2 == 0) low = low << 4U | (low >> 8U & 0xfU);
    // At 2^23, a float32's last bit is worth 1, so the sample can be put straight into the
    // mantissa. This is faster than a conversion.
    const std::uint32_t zero = 0x4b000000U | (is_signed ? 1U << (bits - 1) : 0);
    const std::uint32_t biased = (static_cast<std::uint32_t>(low) & ((1U << bits) - 1)) ^ zero;
    return std::bit_cast<float>(biased) - std::bit_cast<float>(zero);
  }
};

}  // namespace headrace
