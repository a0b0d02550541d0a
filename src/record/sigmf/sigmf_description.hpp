#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/datetime.hpp"
#include "core/units.hpp"
#include "record/sigmf/sample_layout.hpp"

namespace headrace::sigmf {

/// What a .sigmf-meta file says that a replay can use.
struct Description {
  static constexpr std::uint64_t kMostBytes = 64 * kMiB;

  struct Capture {
    std::uint64_t sample_start = 0;
    std::uint64_t header_bytes = 0;
    std::optional<std::uint64_t> global_index;
    std::optional<double> frequency;
    std::optional<double> sample_rate;
    std::optional<Picoseconds> datetime;
    std::uint64_t restarts = 0;
  };

  /// Throws Error unless the text is metadata within the limits.
  static Description parse(std::string_view text);

  Datatype datatype;
  std::uint64_t channels = 1;
  std::optional<double> sample_rate;
  /// The name of the samples' file, if it is not the usual one.
  std::optional<std::string> dataset;
  std::uint64_t trailing_bytes = 0;
  /// There is at least one. The first starts at sample 0, and the others are in order.
  std::vector<Capture> captures;
  std::vector<std::string> warnings;

  // Only Headrace's own files have these.
  std::optional<std::uint64_t> samples_per_frame;
  std::optional<ArrayType> frame;
  std::uint64_t rows = 1;
  /// The samples, as first and count, that lost packets affected. They are in order.
  std::vector<ByteRange> incomplete;
};

}  // namespace headrace::sigmf
