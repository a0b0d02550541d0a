// The pipelines of `headrace bench cpu`, and what their consumer must get.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "pattern/signal.hpp"

namespace headrace::bench {

struct CpuCase {
  /// The signal repeats after this many frames. It is prime, so that no pool or ring whose size is
  /// a round number can hide a stale frame.
  static constexpr std::size_t kPeriod = 7;

  std::string name;
  ArrayType frame;
  std::string preset;
  std::string stage;
  /// The signal is uniform noise around this value.
  double background;
  double noise;
  /// Computes the output for whole frames from the stage's formula, with none of the stage's code.
  std::function<std::vector<std::byte>(const Signal&)> expect;
  /// Whether the output consists of spectra, which have a tolerance. Other output must be exact.
  bool spectra = false;

  /// The pipeline file's text.
  [[nodiscard]] std::string pipeline() const;
  [[nodiscard]] std::vector<std::byte> expected_frames() const;
  [[nodiscard]] bool matches(const std::byte* found, const std::byte* expected,
                             std::size_t bytes) const;
};

std::vector<CpuCase> cpu_cases();

}  // namespace headrace::bench
