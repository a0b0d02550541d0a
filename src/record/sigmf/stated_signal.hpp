#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "core/datetime.hpp"

namespace headrace::sigmf {

/// The largest rate or frequency that SigMF allows.
inline constexpr double kMostHertz = 1e12;

/// What a file's metadata, from `record.metadata` or a request, says in SigMF's own terms. Each key
/// may be written with or without `core:`.
struct StatedSignal {
  /// Throws InputError if one of those keys has a value that SigMF does not allow.
  static StatedSignal of(const nlohmann::ordered_json& metadata);

  std::optional<double> sample_rate;
  std::optional<double> frequency;
  std::optional<Picoseconds> datetime;
  std::optional<std::uint64_t> num_channels;
  std::optional<std::string> datatype;
  /// Entries for the global object that are only text, such as `core:author`.
  nlohmann::ordered_json texts = nlohmann::ordered_json::object();
};

}  // namespace headrace::sigmf
