#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"

namespace headrace::bench {

/// Percentiles in microseconds. A baseline may have only `p50`.
struct Latency {
  double p50 = 0;
  double p99 = 0;
  double p999 = 0;
};

/// Counts durations to within 1%, in constant time and memory.
class Histogram {
 public:
  void add(Duration duration);
  /// Returns nothing if no duration was added.
  [[nodiscard]] std::optional<Latency> latency() const;

 private:
  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(4096);
  std::uint64_t total_ = 0;
};

struct Measurement {
  std::string name;
  /// The rate of each repeat, in Gbit/s. It is empty if only latency is measured, or the row
  /// failed.
  std::vector<double> runs;
  /// The number of cores that were kept busy, including the sender's.
  std::optional<double> cores;
  std::optional<Latency> latency;
  std::string note;
  /// For a lossless rate: the frames of the trial that held it, and how long that lasted.
  std::uint64_t held_frames = 0;
  Duration held_for{};

  /// Returns 0 if there are no runs.
  [[nodiscard]] double median() const;
  /// The difference between the fastest and the slowest run, as a fraction of the median.
  [[nodiscard]] double spread() const;
};

struct Result {
  Measurement measured;
  /// Its name is empty if the row has no baseline.
  Measurement baseline;
  std::uint64_t frame_bytes = 0;
  /// The bytes that a rate counts for each frame.
  std::uint64_t counted_bytes = frame_bytes;
  std::uint64_t packets_per_frame = 0;
  std::string transport;
};

/// `gpu` is the GPU's name, or empty if none is used.
std::string heading(const std::string& gpu);
std::string row(const Result& result);
std::string to_json(const std::string& gpu, const std::vector<Result>& results);

}  // namespace headrace::bench
