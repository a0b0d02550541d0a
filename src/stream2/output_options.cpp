#include <nlohmann/json.hpp>

#include "core/compressed_frame.hpp"
#include "core/json_text.hpp"
#include "stream2/format.hpp"
#include "stream2/socket.hpp"
#include "stream2/start_fields.hpp"
#include "stream2/stream2_outlet.hpp"

namespace headrace {
namespace {

nlohmann::json start_value(const Setting& setting) {
  nlohmann::json all = setting.is_list() ? nlohmann::json::array() : nlohmann::json::object();
  if (setting.is_list()) {
    for (const Setting& item : setting.items()) all.push_back(start_value(item));
  } else if (setting.has_keys()) {
    for (const Setting& entry : setting.entries()) all[entry.key()] = start_value(entry);
  } else {
    all = nlohmann::json::parse(setting.text(), nullptr, false);
    if (setting.is_quoted() || !(all.is_number() || all.is_boolean())) all = setting.text();
  }
  return all;
}

std::string read_start_fields(const Setting& start) {
  start.allow(stream2::start_field_names());
  start.forbid({"series_id", "series_unique_id", "arm_date"}, "each series has its own; remove it");
  nlohmann::json fields = nlohmann::json::object();
  for (const Setting& entry : start.entries()) {
    const auto value = stream2::as_start_field(entry.key(), start_value(entry));
    if (!value) entry.refuse("stream2 gives this field another type; see docs/stream2.md");
    fields[entry.key()] = *value;
  }
  std::string text = json_text(fields);
  if (text.size() > AcquisitionInfo::kMostMetadataBytes)
    start.refuse(fmt::format("it may have {} bytes at most", AcquisitionInfo::kMostMetadataBytes));
  return text;
}

std::string bind_endpoint(const std::string& text) {
  // ZeroMQ would take a name for that of an interface.
  return "tcp://" + Address::parse(stream2::parse_endpoint(text).text()).text();
}

}  // namespace

Stream2OutputOptions Stream2OutputOptions::read(const Setting& stream2, const StreamInfo& stream) {
  if (stream.varies && !is_compressed(stream))
    stream2.refuse("stream2 has no sparse images; remove the stage that makes them, or this key");
  if (!stream2::array_tag_of(stream.dtype)) {
    stream2.refuse(fmt::format("stream2 has no pixels of {}; end the stages with another type",
                               name_of(stream.dtype)));
  }
  if (!stream2.has_keys()) return {.bind = stream2.as(bind_endpoint)};
  stream2.allow({"bind", "start"});
  Stream2OutputOptions options{
      .bind = stream2.require("bind", "\"tcp://127.0.0.1:31001\"").as(bind_endpoint)};
  if (const Setting* start = stream2.find("start")) options.start = read_start_fields(*start);
  return options;
}

}  // namespace headrace
