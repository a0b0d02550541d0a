#include "core/stream_event.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_extent.hpp"
#include "core/json_text.hpp"

namespace headrace {
namespace {

constexpr std::array<std::string_view, 3> kEventKinds{"start", "end", "change"};
constexpr std::array<std::pair<const char*, std::uint64_t FrameCounts::*>, 7> kEventCounts{
    {{"complete", &FrameCounts::complete},
     {"incomplete", &FrameCounts::incomplete},
     {"missing", &FrameCounts::missing},
     {"discarded", &FrameCounts::discarded},
     {"vetoed", &FrameCounts::vetoed},
     {"merged", &FrameCounts::merged},
     {"published", &FrameCounts::published}}};
/// An event's own objects and arrays lie around the metadata.
constexpr int kDeepestEvent = AcquisitionInfo::kDeepestMetadata + 3;

nlohmann::json shallow_object(std::string_view text, int deepest, std::string_view what) {
  if (JsonExtent::of(text).depth > deepest)
    reject("{} may be nested {} levels deep at most", what, deepest);
  auto object = nlohmann::json::parse(text, nullptr, false);
  // The parser takes a null byte for the end of the text.
  if (!object.is_object() || text.find('\0') != std::string_view::npos)
    reject("{} must be a JSON object in UTF-8", what);
  return object;
}

std::uint64_t event_count(const nlohmann::json& object, const char* key) {
  const nlohmann::json& value = object.at(key);
  if (!value.is_number_unsigned()) reject("`{}` must be a whole number that is not negative", key);
  return value;
}

std::string event_object_text(const nlohmann::json& object, const char* key) {
  const nlohmann::json& value = object.at(key);
  if (!value.is_object()) reject("`{}` must be a JSON object", key);
  return json_text(value);
}

}  // namespace

void AcquisitionInfo::check() const {
  if (file.size() > kLongestFile) reject("a file's name may have {} bytes at most", kLongestFile);
  if (metadata.size() > kMostMetadataBytes) {
    reject("the metadata has {} bytes, and may have {} at most", metadata.size(),
           kMostMetadataBytes);
  }
  shallow_object(metadata, kDeepestMetadata, "the metadata");
}

std::string overlaid(std::string_view under, std::string_view over) {
  // The ordered kind of object would take quadratic time.
  nlohmann::json all = nlohmann::json::parse(under);
  all.update(nlohmann::json::parse(over));
  return json_text(all);
}

std::string_view name_of(StreamEvent::Kind kind) {
  return kEventKinds.at(static_cast<std::size_t>(kind));
}

std::string StreamEvent::json() const {
  nlohmann::json all{{"kind", name_of(kind)}, {"lost_before", lost_before}};
  if (kind == Kind::change) {
    all["stages"] = nlohmann::json::array();
    for (const StageInfo& stage : stages) {
      all["stages"].push_back(
          {{"type", stage.type},
           {"parameters", shallow_object(stage.parameters, AcquisitionInfo::kDeepestMetadata,
                                         "a stage's parameters")}});
    }
    return json_text(all);
  }
  all["acquisition"] = {
      {"id", acquisition.id},
      {"frames", acquisition.frames},
      {"file", acquisition.file},
      {"metadata",
       shallow_object(acquisition.metadata, AcquisitionInfo::kDeepestMetadata, "the metadata")}};
  if (kind == Kind::end) {
    for (const auto& [key, count] : kEventCounts) all["frames"][key] = frames.*count;
    all["error"] = error;
  }
  return json_text(all);
}

std::string stages_as_json(const std::vector<StageInfo>& stages) {
  const StreamEvent change{.kind = StreamEvent::Kind::change, .stages = stages};
  return json_text(nlohmann::json::parse(change.json()).at("stages"));
}

StreamEvent StreamEvent::parse(std::string_view json) try {
  if (json.size() > kMostJsonBytes) reject("it may have {} bytes at most", kMostJsonBytes);
  const nlohmann::json all = shallow_object(json, kDeepestEvent, "it");
  const auto* const name = std::ranges::find(kEventKinds, all.at("kind").get<std::string>());
  if (name == kEventKinds.end()) reject("its `kind` must be start, end or change");

  StreamEvent event;
  event.kind = static_cast<Kind>(name - kEventKinds.begin());
  event.lost_before = event_count(all, "lost_before");
  if (event.kind == Kind::change) {
    if (!all.at("stages").is_array()) reject("`stages` must be a list");
    for (const nlohmann::json& stage : all.at("stages"))
      event.stages.push_back({stage.at("type"), event_object_text(stage, "parameters")});
    return event;
  }
  const nlohmann::json& asked = all.at("acquisition");
  event.acquisition = {.id = event_count(asked, "id"),
                       .frames = event_count(asked, "frames"),
                       .file = asked.at("file"),
                       .metadata = event_object_text(asked, "metadata")};
  if (event.kind == Kind::end) {
    for (const auto& [key, count] : kEventCounts)
      event.frames.*count = event_count(all.at("frames"), key);
    event.error = all.at("error");
  }
  return event;
} catch (const std::exception& error) {
  fail("an event is not valid: {}", error.what());
}

}  // namespace headrace
