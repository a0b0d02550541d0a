#include "record/sigmf/stated_signal.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/json_text.hpp"

namespace headrace::sigmf {

StatedSignal StatedSignal::of(const nlohmann::ordered_json& metadata) {
  using Json = nlohmann::ordered_json;
  const auto find = [&](const std::string& key) -> const Json* {
    for (const std::string& name : {"core:" + key, key}) {
      if (const auto found = metadata.find(name); found != metadata.end()) return &*found;
    }
    return nullptr;
  };
  const auto require = [&](bool truth, const char* key, const char* wanted) {
    if (truth) return;
    reject("the metadata's `{}` is {:.60}, and SigMF needs {}", key, json_text(*find(key)), wanted);
  };
  const auto number = [&](const char* key, double lowest, const char* wanted) {
    const Json* const value = find(key);
    if (value == nullptr) return std::optional<double>();
    require(value->is_number() && *value >= lowest && *value <= kMostHertz, key, wanted);
    return std::optional(value->get<double>());
  };
  const auto text = [&](const char* key) {
    const Json* const value = find(key);
    if (value == nullptr) return std::optional<std::string>();
    return std::optional(value->is_string() ? value->get<std::string>() : json_text(*value));
  };

  StatedSignal stated;
  stated.sample_rate = number("sample_rate", 1e-12, "a number above 0 and up to 1e12");
  stated.frequency = number("frequency", -kMostHertz, "a number of hertz from -1e12 to 1e12");
  if (const auto channels = number("num_channels", 1, "a whole number from 1")) {
    require(*channels == std::floor(*channels), "num_channels", "a whole number from 1");
    stated.num_channels = static_cast<std::uint64_t>(*channels);
  }
  if (const auto datetime = text("datetime")) {
    stated.datetime = parse_datetime(*datetime);
    require(stated.datetime.has_value(), "datetime", "a time such as 2026-03-01T12:00:00Z");
  }
  stated.datatype = text("datatype");
  for (const char* key : {"author", "description", "hw", "license"}) {
    if (const auto value = text(key)) stated.texts[std::string("core:") + key] = *value;
  }
  return stated;
}

}  // namespace headrace::sigmf
