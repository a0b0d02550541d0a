#include "stages/spectrum/fft.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

namespace headrace::cpu {

std::vector<std::size_t> Fft::factors_of(std::size_t size) {
  std::vector<std::size_t> factors;
  for (std::size_t factor = 2; factor * factor <= size; ++factor) {
    for (; size % factor == 0; size /= factor) factors.push_back(factor);
  }
  if (size > 1) factors.push_back(size);
  return factors;
}

Fft::Fft(std::size_t size, std::size_t lanes)
    : size_(size),
      lanes_(lanes),
      factors_(factors_of(size)),
      roots_(size),
      data_{std::vector<float>(size * lanes), std::vector<float>(size * lanes)},
      spare_(data_) {
  const double step = -2 * std::numbers::pi / static_cast<double>(size);
  for (std::size_t i = 0; i < size; ++i) roots_[i] = std::polar(1.0, step * static_cast<double>(i));
}

void Fft::transform() {
  std::size_t length = size_;
  std::size_t stride = lanes_;
  for (const std::size_t radix : factors_) {
    if (radix == 2) {
      radix_2_pass(length, stride);
    } else {
      any_radix_pass(radix, length, stride);
    }
    std::swap(data_, spare_);
    length /= radix;
    stride *= radix;
  }
}

void Fft::radix_2_pass(std::size_t length, std::size_t stride) {
  const std::size_t apart = length / 2 * stride;
  for (std::size_t q = 0; q < length / 2; ++q) {
    const std::complex<float> root = roots_[q * (size_ / length)];
    const float* const real = &data_.real[q * stride];
    const float* const imaginary = &data_.imaginary[q * stride];
    float* const new_real = &spare_.real[2 * q * stride];
    float* const new_imaginary = &spare_.imaginary[2 * q * stride];
#pragma omp simd
    for (std::size_t i = 0; i < stride; ++i) {
      const float x = real[i] - real[apart + i];
      const float y = imaginary[i] - imaginary[apart + i];
      new_real[i] = real[i] + real[apart + i];
      new_imaginary[i] = imaginary[i] + imaginary[apart + i];
      new_real[stride + i] = x * root.real() - y * root.imag();
      new_imaginary[stride + i] = x * root.imag() + y * root.real();
    }
  }
}

void Fft::any_radix_pass(std::size_t radix, std::size_t length, std::size_t stride) {
  std::ranges::fill(spare_.real, 0.0F);
  std::ranges::fill(spare_.imaginary, 0.0F);
  const std::size_t parts = length / radix;
  for (std::size_t q = 0; q < parts; ++q) {
    for (std::size_t j = 0; j < radix; ++j) {
      float* const new_real = &spare_.real[(radix * q + j) * stride];
      float* const new_imaginary = &spare_.imaginary[(radix * q + j) * stride];
      for (std::size_t source = q; source < length; source += parts) {
        const std::complex<float> root = roots_[source * j % length * (size_ / length)];
        const float* const real = &data_.real[source * stride];
        const float* const imaginary = &data_.imaginary[source * stride];
#pragma omp simd
        for (std::size_t i = 0; i < stride; ++i) {
          new_real[i] += real[i] * root.real() - imaginary[i] * root.imag();
          new_imaginary[i] += real[i] * root.imag() + imaginary[i] * root.real();
        }
      }
    }
  }
}

}  // namespace headrace::cpu
