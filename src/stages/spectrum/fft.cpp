#include "stages/spectrum/fft.hpp"

#include <cstdint>
#include <numbers>
#include <span>
#include <utility>

// Highway compiles this file once for each instruction set. No multiply is fused with an add, so
// all give the same bits.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/spectrum/fft.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// One pass, which splits transforms of `length` rows into shorter ones. A row has `stride`
/// numbers, which is a multiple of `kWidth`.
template <std::size_t kWidth>
struct FftPass {
  using Tag = hn::CappedTag<float, kWidth>;
  struct Complex {
    hn::Vec<Tag> real;
    hn::Vec<Tag> imaginary;
  };

  [[nodiscard]] HWY_INLINE Complex load(std::size_t row, std::size_t i) const {
    return {hn::LoadU(Tag(), real + row * stride + i),
            hn::LoadU(Tag(), imaginary + row * stride + i)};
  }
  HWY_INLINE void store(const Complex& value, std::size_t row, std::size_t i) const {
    hn::StoreU(value.real, Tag(), new_real + row * stride + i);
    hn::StoreU(value.imaginary, Tag(), new_imaginary + row * stride + i);
  }
  /// The `length`th root of unity, to that power.
  [[nodiscard]] HWY_INLINE Complex root(std::size_t power) const {
    const std::complex<float>& value = roots[power * root_step];
    return {hn::Set(Tag(), value.real()), hn::Set(Tag(), value.imag())};
  }
  static HWY_INLINE Complex plus(const Complex& a, const Complex& b) {
    return {hn::Add(a.real, b.real), hn::Add(a.imaginary, b.imaginary)};
  }
  static HWY_INLINE Complex minus(const Complex& a, const Complex& b) {
    return {hn::Sub(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)};
  }
  static HWY_INLINE Complex times(const Complex& a, const Complex& b) {
    return {hn::Sub(hn::Mul(a.real, b.real), hn::Mul(a.imaginary, b.imaginary)),
            hn::Add(hn::Mul(a.real, b.imaginary), hn::Mul(a.imaginary, b.real))};
  }

  HWY_INLINE void radix_2() const {
    for (std::size_t q = 0; q < length / 2; ++q) {
      const Complex turn = root(q);
      for (std::size_t i = 0; i < stride; i += hn::Lanes(Tag())) {
        const Complex a = load(q, i);
        const Complex b = load(q + length / 2, i);
        store(plus(a, b), 2 * q, i);
        store(times(minus(a, b), turn), 2 * q + 1, i);
      }
    }
  }

  /// Two passes of radix 2, with the values between them kept in registers.
  HWY_INLINE void radix_4() const {
    const std::size_t quarter = length / 4;
    for (std::size_t q = 0; q < quarter; ++q) {
      const Complex first_turn = root(q);
      const Complex second_turn = root(q + quarter);
      const Complex last_turn = root(2 * q);
      for (std::size_t i = 0; i < stride; i += hn::Lanes(Tag())) {
        const Complex a = load(q, i);
        const Complex c = load(q + 2 * quarter, i);
        const Complex first_sum = plus(a, c);
        const Complex first_rest = times(minus(a, c), first_turn);
        const Complex b = load(q + quarter, i);
        const Complex d = load(q + 3 * quarter, i);
        const Complex second_sum = plus(b, d);
        const Complex second_rest = times(minus(b, d), second_turn);
        store(plus(first_sum, second_sum), 4 * q, i);
        store(plus(first_rest, second_rest), 4 * q + 1, i);
        store(times(minus(first_sum, second_sum), last_turn), 4 * q + 2, i);
        store(times(minus(first_rest, second_rest), last_turn), 4 * q + 3, i);
      }
    }
  }

  HWY_INLINE void any_radix(std::size_t radix) const {
    const std::size_t parts = length / radix;
    for (std::size_t q = 0; q < parts; ++q) {
      for (std::size_t j = 0; j < radix; ++j) {
        for (std::size_t i = 0; i < stride; i += hn::Lanes(Tag())) {
          Complex sum{hn::Zero(Tag()), hn::Zero(Tag())};
          // The power is `row * j`, modulo `length`.
          for (std::size_t row = q, power = q * j; row < length; row += parts) {
            sum = plus(sum, times(load(row, i), root(power)));
            power += parts * j;
            power -= power >= length ? length : 0;
          }
          store(sum, radix * q + j, i);
        }
      }
    }
  }

  const float* real;
  const float* imaginary;
  float* new_real;
  float* new_imaginary;
  const std::complex<float>* roots;
  std::size_t root_step;
  std::size_t length;
  std::size_t stride;
};

template <std::size_t kWidth>
HWY_NOINLINE void run_pass(std::span<const std::complex<float>> roots, std::size_t radix,
                           std::size_t done, const Signals& from, const Signals& to) {
  const FftPass<kWidth> pass{from.real,           from.imaginary,   to.real,
                             to.imaginary,        roots.data(),     done,
                             roots.size() / done, done * from.lanes};
  if (radix == 4) return pass.radix_4();
  if (radix == 2) return pass.radix_2();
  pass.any_radix(radix);
}

}  // namespace

/// `done` is the product of the radices of the earlier passes.
void fft_pass(std::span<const std::complex<float>> roots, std::size_t radix, std::size_t done,
              const Signals& from, const Signals& to) {
  if (done * from.lanes % 8 == 0) return run_pass<8>(roots, radix, done, from, to);
  if (done * from.lanes % 4 == 0) return run_pass<4>(roots, radix, done, from, to);
  run_pass<1>(roots, radix, done, from, to);
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(fft_pass);

Signals::Signals(std::size_t size, std::size_t lane_count) : lanes(lane_count) {
  // Both parts start on a cache line. The gap keeps their rows out of each other's cache sets.
  constexpr std::size_t kLine = 16;
  const std::size_t part = (size * lanes / kLine + 17) * kLine;
  numbers_.resize(2 * part + kLine);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(numbers_.data()) / sizeof(float);
  real = numbers_.data() + kLine - offset % kLine;
  imaginary = real + part;
}

std::vector<std::size_t> Fft::factors_of(std::size_t size) {
  std::vector<std::size_t> factors;
  for (std::size_t factor = 2; factor * factor <= size; ++factor) {
    for (; size % factor == 0; size /= factor) factors.push_back(factor);
  }
  if (size > 1) factors.push_back(size);
  return factors;
}

Fft::Fft(std::size_t size) : roots_(size) {
  for (const std::size_t factor : factors_of(size)) {
    if (factor == 2 && !radices_.empty() && radices_.back() == 2) {
      radices_.back() = 4;
    } else {
      radices_.push_back(factor);
    }
  }
  const double step = -2 * std::numbers::pi / static_cast<double>(size);
  for (std::size_t i = 0; i < size; ++i) roots_[i] = std::polar(1.0, step * static_cast<double>(i));
}

void Fft::transform(Signals& signals, Signals& spare) const {
  std::size_t done = 1;
  for (const std::size_t radix : radices_) {
    HWY_DYNAMIC_DISPATCH(fft_pass)(std::span(roots_), radix, done, signals, spare);
    std::swap(signals, spare);
    done *= radix;
  }
}

}  // namespace headrace::cpu
#endif
