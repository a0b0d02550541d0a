#pragma once

#include <complex>
#include <cstddef>
#include <vector>

namespace headrace::cpu {

/// Forward transforms of several sequences at once, by Stockham's method. The sequences are
/// interleaved, so that each inner loop runs over contiguous numbers.
class Fft {
 public:
  /// Element `i` of sequence `lane` is at `i * lanes + lane`.
  struct Signals {
    std::vector<float> real;
    std::vector<float> imaginary;
  };

  Fft(std::size_t size, std::size_t lanes);

  /// The caller fills these, calls `transform`, and reads the result from them.
  Signals& signals() { return data_; }
  void transform();

  /// Returns the prime factors in ascending order. A factor p costs p operations for each element.
  static std::vector<std::size_t> factors_of(std::size_t size);

 private:
  void radix_2_pass(std::size_t length, std::size_t stride);
  void any_radix_pass(std::size_t radix, std::size_t length, std::size_t stride);

  std::size_t size_;
  std::size_t lanes_;
  std::vector<std::size_t> factors_;
  std::vector<std::complex<float>> roots_;
  Signals data_;
  Signals spare_;
};

}  // namespace headrace::cpu
