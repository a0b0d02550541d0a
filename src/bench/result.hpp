#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "memory/gpu.hpp"

namespace headrace::bench {

struct Options {
  bool quick = false;
  std::optional<Gpu> gpu;
};

/// Gbit/s, once for each repeat.
struct Rates {
  std::string name;
  std::vector<double> runs;

  [[nodiscard]] double median() const;
  /// From the slowest to the fastest, as a share of the median.
  [[nodiscard]] double spread() const;
};

struct Result {
  Rates measured;
  /// Its repeats alternate with the others.
  Rates baseline;
  std::uint64_t frame_bytes = 0;
  double frames_per_second = 0;
};

using Sink = std::function<void(const Result&)>;

std::string heading(const Options& options);
std::string row(const Result& result);
std::string to_json(const Options& options, const std::vector<Result>& results);

}  // namespace headrace::bench
