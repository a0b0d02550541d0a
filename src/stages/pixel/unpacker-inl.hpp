// Unpacks samples into a block of numbers, for the vectorised CPU loops.
//
// Highway includes this file once for each instruction set, so it has Highway's guard, which flips
// with each set, instead of `#pragma once`.
#if defined(HEADRACE_UNPACKER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_UNPACKER_INL
#undef HEADRACE_UNPACKER_INL
#else
#define HEADRACE_UNPACKER_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "stages/pixel/packing.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Its functions start at sample `first`, which must be a multiple of 8. They read up to 16 bytes
/// past the frame, and write up to 7 numbers past the span.
///
/// Eight samples end on a byte, so one plan serves every eight. Each four of them lie within the 16
/// bytes that a shuffle reaches. A lane takes four bytes of its sample, highest first, and shifts
/// the sample to its top. A `gige` sample, or one that touches five bytes, then gets its lowest
/// bits from one more byte.
class Unpacker {
 public:
  explicit Unpacker(const Packing& packing) : packing_(packing) {
    for (std::uint32_t lane = 0; lane < kGroup; ++lane) plan(lane);
    if (packing.levels != nullptr)
      std::copy_n(packing.levels, std::min(2 * kGroup, 1U << packing.bits), first_levels_.begin());
  }

  /// Signed samples are extended to 32 bits.
  void codes(const std::byte* frame, std::uint32_t first, std::span<std::uint32_t> codes) const {
    each_vector(frame, first, codes.size(),
                [into = codes.data()](auto code, std::size_t at)
                    HWY_ATTR { hn::StoreU(code, Words(), into + at); });
  }

  /// The samples must not be unsigned ones of 32 bits.
  void values(const std::byte* frame, std::uint32_t first, std::span<float> numbers) const {
    const auto store = [&](auto value_of) HWY_ATTR {
      each_vector(frame, first, numbers.size(),
                  [value_of, into = numbers.data()](auto code, std::size_t at) HWY_ATTR {
                    hn::StoreU(value_of(hn::BitCast(Integers(), code)), Floats(), into + at);
                  });
    };
    const float* const levels = packing_.levels;
    if (levels == nullptr)
      return store([](auto code) HWY_ATTR { return hn::ConvertTo(Floats(), code); });
    if (1U << packing_.bits > 2 * hn::Lanes(Floats()))
      return store([levels](auto code)
                       HWY_ATTR { return hn::GatherIndex(Floats(), levels, code); });
    const auto lanes = static_cast<std::int32_t>(hn::Lanes(Floats()));
    const auto low = hn::LoadU(Floats(), first_levels_.data());
    const auto high = hn::LoadU(Floats(), first_levels_.data() + lanes);
    const auto last = hn::Set(Integers(), lanes - 1);
    store([low, high, last](auto code) HWY_ATTR {
      const auto lane = hn::IndicesFromVec(Floats(), hn::And(code, last));
      return hn::IfThenElse(hn::RebindMask(Floats(), hn::Gt(code, last)),
                            hn::TableLookupLanes(high, lane), hn::TableLookupLanes(low, lane));
    });
  }

 private:
  static constexpr std::uint32_t kGroup = 8;
  using Floats = hn::CappedTag<float, HWY_TARGET == HWY_AVX2 ? kGroup : kGroup / 2>;
  using Words = hn::RebindToUnsigned<Floats>;
  using Integers = hn::RebindToSigned<Floats>;
  using Plan = std::array<std::uint32_t, kGroup>;

  void plan(std::uint32_t lane) {
    const std::uint32_t bits = packing_.bits;
    const std::uint32_t stride = packing_.stride();
    const std::uint32_t start = lane * stride - (lane < kGroup / 2 ? 0 : stride / 2 * 8);
    const std::uint32_t first = start / 8;
    const std::uint32_t last = (start + stride - 1) / 8;
    const bool big = packing_.order == Packing::Order::big;
    if (packing_.order == Packing::Order::gige) {
      const bool is_second = lane % 2 == 1;
      high_bytes_.at(lane) = (is_second ? last : first) << 24U;
      low_bytes_.at(lane) = (is_second ? first : last) << 24U;
      low_shifts_.at(lane) = bits - (is_second ? 4 : 8);
      low_masks_.at(lane) = 0xffffff;
      is_split_ = true;
      return;
    }
    for (std::uint32_t i = 0; i < 4; ++i) {
      const std::uint32_t step = std::min(i, last - first);
      high_bytes_.at(lane) |= (big ? first + step : last - step) << (24 - 8 * i);
    }
    const std::uint32_t shift = big ? start % 8 : (last + 1) * 8 - start - bits;
    high_shifts_.at(lane) = shift;
    if (last - first == 4) {
      low_bytes_.at(lane) = (big ? last : first) << 24U;
      low_shifts_.at(lane) = 32 - shift;
      low_masks_.at(lane) = (1U << shift) - 1;
      is_split_ = true;
    }
  }

#if HWY_TARGET == HWY_SCALAR
  template <typename Use>
  void each_vector(const std::byte* frame, std::size_t first, std::size_t count, Use use) const {
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t bit = (first + i) * packing_.stride();
      std::uint64_t window = 0;
      std::memcpy(&window, frame + bit / 8, sizeof window);
      use(hn::Set(Words(), packing_.code(window, bit % 8)), i);
    }
  }
#else
  /// Calls `use` with each vector of codes, and the index of its first.
  template <typename Use>
  void each_vector(const std::byte* frame, std::size_t first, std::size_t count, Use use) const {
    const auto* const bytes =
        reinterpret_cast<const std::uint8_t*>(frame) + first / kGroup * packing_.stride();
    for (std::size_t lane = 0; lane < kGroup; lane += hn::Lanes(Words())) {
      if (is_split_) {
        shuffle<true>(bytes, lane, count, use);
      } else {
        shuffle<false>(bytes, lane, count, use);
      }
    }
  }

  /// Takes one vector, from `lane` on, out of every eight samples.
  template <bool IsSplit, typename Use>
  void shuffle(const std::uint8_t* bytes, std::size_t lane, std::size_t count, Use use) const {
    const Words words;
    const hn::Full128<std::uint8_t> sixteen;
    const auto high_bytes = hn::LoadU(words, high_bytes_.data() + lane);
    const auto high_shifts = hn::LoadU(words, high_shifts_.data() + lane);
    const auto low_bytes = hn::LoadU(words, low_bytes_.data() + lane);
    const auto low_shifts = hn::LoadU(words, low_shifts_.data() + lane);
    const auto low_masks = hn::LoadU(words, low_masks_.data() + lane);
    const auto spare = hn::Set(Integers(), static_cast<std::int32_t>(32 - packing_.bits));
    const auto mask = hn::Set(words, ~0U >> (packing_.is_signed ? 0 : 32 - packing_.bits));
    const std::size_t stride = packing_.stride();
    bytes += lane == 0 ? 0 : stride / 2;
    for (std::size_t i = lane; i < count; i += kGroup, bytes += stride) {
#if HWY_TARGET == HWY_AVX2
      // The last four may be absent, and then their bytes could lie too far past the frame.
      const std::uint8_t* const upper = i + kGroup / 2 < count ? bytes + stride / 2 : bytes;
      const auto raw =
          hn::BitCast(words, hn::Combine(hn::Full256<std::uint8_t>(), hn::LoadU(sixteen, upper),
                                         hn::LoadU(sixteen, bytes)));
#else
      const auto raw = hn::BitCast(words, hn::LoadU(sixteen, bytes));
#endif
      auto top = hn::Shl(hn::TableLookupBytes(raw, high_bytes), high_shifts);
      if constexpr (IsSplit) {
        const auto low = hn::Shr(hn::TableLookupBytes(raw, low_bytes), low_shifts);
        top = hn::Or(hn::AndNot(low_masks, top), hn::And(low_masks, low));
      }
      use(hn::And(hn::BitCast(words, hn::Shr(hn::BitCast(Integers(), top), spare)), mask), i);
    }
  }
#endif

  Packing packing_;
  Plan high_bytes_{};
  Plan high_shifts_{};
  Plan low_bytes_{};
  Plan low_shifts_{};
  Plan low_masks_{};
  bool is_split_ = false;
  /// A table this short fits in two registers, which is faster than a gather.
  std::array<float, std::size_t{2} * kGroup> first_levels_{};
};

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
