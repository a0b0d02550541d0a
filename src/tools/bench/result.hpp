#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"

namespace headrace::bench {

/// In microseconds. A baseline may know only the first.
struct Latency {
  double p50 = 0;
  double p99 = 0;
  double p999 = 0;
};

/// Counts durations to within 1%, in constant time and memory.
class Histogram {
 public:
  void add(Duration duration);
  /// Nothing if it is empty.
  [[nodiscard]] std::optional<Latency> latency() const;

 private:
  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(4096);
  std::uint64_t total_ = 0;
};

struct Measurement {
  std::string name;
  /// Gbit/s, once for each repeat. Empty where only latency is measured, or nothing could be.
  std::vector<double> runs;
  /// Kept busy by all its parts, the sender included.
  std::optional<double> cores;
  std::optional<Latency> latency;
  std::string note;

  /// 0 without runs.
  [[nodiscard]] double median() const;
  /// From the slowest to the fastest, as a share of the median.
  [[nodiscard]] double spread() const;
};

struct Result {
  Measurement measured;
  /// Without a name if there is none.
  Measurement baseline;
  std::uint64_t frame_bytes = 0;
  /// The bytes that a rate counts for each frame.
  std::uint64_t counted_bytes = frame_bytes;
  std::uint64_t packets_per_frame = 0;
  std::string transport;
};

/// `gpu` is its name, or empty.
std::string heading(const std::string& gpu);
std::string row(const Result& result);
std::string to_json(const std::string& gpu, const std::vector<Result>& results);

}  // namespace headrace::bench
