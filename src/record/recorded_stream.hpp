// What a recording says of its stream as a whole. docs/recording.md has the JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/stream_origin.hpp"
#include "headrace/types.hpp"

namespace headrace {

struct RecordedStream {
  StreamInfo info;
  /// Release 0.1 gives none.
  std::optional<StreamOrigin> origin;
  /// A JSON object: `record.metadata`, with the acquisition's laid over it.
  std::string metadata = "{}";

  [[nodiscard]] std::string json() const;
  /// Throws Error, or an exception of the JSON library, unless the description is valid.
  static RecordedStream of(const nlohmann::ordered_json& description);
};

/// bfloat16, which NumPy lacks, is stored as float32.
constexpr DType stored_type_of(DType dtype) {
  return dtype == DType::bfloat16 ? DType::float32 : dtype;
}

nlohmann::ordered_json stages_json(const std::vector<StageInfo>& stages);
std::vector<StageInfo> stages_of(const nlohmann::ordered_json& list);
/// Parses JSON from a file. It refuses deep nesting, since copying a value is recursive.
nlohmann::ordered_json parse_stored_json(std::string_view text);
/// Returns a number that must be whole and not negative.
std::uint64_t count_of(const nlohmann::ordered_json& number);

}  // namespace headrace
