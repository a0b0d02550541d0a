#include "record/recorded_stream.hpp"

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_extent.hpp"
#include "core/json_text.hpp"
#include "core/names.hpp"
#include "core/stream_event.hpp"

namespace headrace {

using nlohmann::ordered_json;

std::string RecordedStream::json() const {
  ordered_json all{{"dtype", name_of(info.dtype)},
                   {"shape", info.shape},
                   {"fields", info.fields},
                   {"stages", stages_json(info.stages)},
                   {"marks_invalid", info.marks_invalid},
                   {"test_pattern", info.test_pattern}};
  if (origin) all["origin"] = ordered_json::parse(origin->json());
  if (metadata != "{}") all["metadata"] = nlohmann::json::parse(metadata);
  return json_text(all);
}

RecordedStream RecordedStream::of(const ordered_json& description) {
  RecordedStream stream;
  StreamInfo& info = stream.info;
  info.dtype = parse_dtype_or_bool(description.at("dtype").get<std::string>());
  for (const ordered_json& length : description.at("shape")) info.shape.push_back(count_of(length));
  description.at("fields").get_to(info.fields);
  info.stages = stages_of(description.at("stages"));
  description.at("marks_invalid").get_to(info.marks_invalid);
  description.at("test_pattern").get_to(info.test_pattern);
  if (description.contains("origin"))
    stream.origin = StreamOrigin::parse(description.at("origin").dump());
  return stream;
}

ordered_json stages_json(const std::vector<StageInfo>& stages) {
  ordered_json list = ordered_json::array();
  for (const StageInfo& stage : stages) {
    ordered_json parameters = ordered_json::parse(stage.parameters, nullptr, false);
    if (parameters.is_discarded()) parameters = ordered_json::object();
    list.push_back({{"type", stage.type}, {"parameters", std::move(parameters)}});
  }
  return list;
}

std::vector<StageInfo> stages_of(const ordered_json& list) {
  std::vector<StageInfo> stages;
  for (const ordered_json& stage : list)
    stages.push_back({stage.at("type").get<std::string>(), stage.at("parameters").dump()});
  return stages;
}

ordered_json parse_stored_json(std::string_view text) {
  // The deepest metadata must fit inside an event, on a line of a sidecar.
  constexpr int kDeepest = AcquisitionInfo::kDeepestMetadata + 8;
  if (JsonExtent::of(text).depth > kDeepest) fail("its JSON is nested more than {} deep", kDeepest);
  return ordered_json::parse(text);
}

std::uint64_t count_of(const ordered_json& number) {
  if (!number.is_number_unsigned()) fail("{:.40} is not a count", number.dump());
  return number.get<std::uint64_t>();
}

}  // namespace headrace
