#pragma once

#include <complex>
#include <cstddef>
#include <vector>

namespace headrace::cpu {

/// Several complex sequences of one length. They are interleaved, so that each inner loop of a
/// transform runs over contiguous numbers: element `i` of sequence `lane` is at `i * lanes + lane`.
class Signals {
 public:
  Signals(std::size_t size, std::size_t lane_count);
  Signals(const Signals&) = delete;
  Signals(Signals&&) = default;
  Signals& operator=(Signals&&) = default;

  std::size_t lanes;
  float* real;
  float* imaginary;

 private:
  std::vector<float> numbers_;
};

/// Forward transforms by Stockham's method. Several threads may share one object.
class Fft {
 public:
  explicit Fft(std::size_t size);

  /// Replaces `signals` with their transforms. `spare` has the same size, and is overwritten.
  void transform(Signals& signals, Signals& spare) const;

  /// Returns the prime factors in ascending order. A factor p costs p operations for each element.
  static std::vector<std::size_t> factors_of(std::size_t size);

 private:
  std::vector<std::size_t> radices_;
  std::vector<std::complex<float>> roots_;
};

}  // namespace headrace::cpu
