#include "control/control_json.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_extent.hpp"
#include "core/json_text.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "report/counter_names.hpp"

namespace headrace {
namespace {

using Body = nlohmann::ordered_json;

constexpr int kMaxBodyDepth = 32;
constexpr double kMaxAcquisitionFrames = 1e12;

Body read_object(const std::string& text, std::string_view example) {
  if (text.find('\0') != std::string::npos) reject("the body is not JSON: it has a NUL");
  if (JsonExtent::of(text).depth > kMaxBodyDepth)
    reject("the body is nested more than {} deep; flatten it", kMaxBodyDepth);
  Body body;
  try {
    body = Body::parse(text);
  } catch (const Body::exception& error) {
    const std::string_view cause = error.what();
    reject("the body is not JSON ({:.200}); send an object such as {}",
           cause.substr(cause.find(' ') + 1), example);
  }
  if (!body.is_object()) reject("the body must be a JSON object, such as {}", example);
  return body;
}

void allow_keys(const Body& body, const std::vector<std::string_view>& keys) {
  for (const auto& [key, value] : body.items()) {
    if (std::ranges::find(keys, key) == keys.end())
      reject("unknown key '{:.100}'; the keys are {}", key, fmt::join(keys, ", "));
  }
}

AcquisitionInfo read_file_and_metadata(const Body& body) {
  AcquisitionInfo info;
  if (const auto file = body.find("file"); file != body.end()) {
    if (file->is_string()) info.file = file->get<std::string>();
    if (info.file.empty()) reject(R"(file must be a name, such as "scan12.h5")");
  }
  if (const auto metadata = body.find("metadata"); metadata != body.end()) {
    if (!metadata->is_object()) reject(R"(metadata must be an object, such as {{"sample": "a"}})");
    info.metadata = json_text(*metadata);
  }
  info.check();
  return info;
}

Duration read_time_at(const Body& body, const char* key) {
  const auto time = body.find(key);
  if (time == body.end()) return {};
  if (!time->is_string()) reject(R"({} must be a time with a unit, such as "5s")", key);
  return read_control_time(key, time->get<std::string>());
}

Body progress_without_metadata(const Progress& progress) {
  Body frames{{"expected", progress.info.frames},
              {"written", progress.written},
              {"incomplete", progress.frames.incomplete},
              {"missing", progress.frames.missing},
              {"dropped", progress.dropped}};
  for (const auto& counter : kFrameCounters) frames[counter.key] = progress.frames.*counter.count;
  Body packets;
  for (const auto& counter : kPacketCounters)
    packets[counter.key] = progress.packets.*counter.count;
  Body status{{"state", progress.state_name()},
              {"frames", std::move(frames)},
              {"id", progress.info.id},
              {"file", progress.info.file.empty() ? Body() : Body(progress.info.file)},
              {"packets", std::move(packets)}};
  if (!progress.error.empty()) status["error"] = progress.error;
  if (!progress.warning.empty()) status["warning"] = progress.warning;
  return status;
}

}  // namespace

AcquisitionRequest read_acquisition_request(const std::string& body) {
  const Body keys = read_object(body, R"({"file": "scan12.h5", "frames": 1000})");
  allow_keys(keys, {"file", "frames", "metadata", "timeout"});
  AcquisitionInfo info = read_file_and_metadata(keys);
  if (const auto frames = keys.find("frames"); frames != keys.end()) {
    const double count = frames->is_number() ? frames->get<double>() : 0;
    if (count < 1 || count > kMaxAcquisitionFrames || count != std::floor(count)) {
      reject(
          "frames must be a whole number from 1 to 10^12; leave it out for an acquisition that "
          "lasts until it is ended");
    }
    info.frames = static_cast<std::uint64_t>(count);
  }
  if (!keys.contains("timeout")) return {std::move(info), std::nullopt};
  const Duration timeout = read_time_at(keys, "timeout");
  if (timeout == Duration::zero())
    reject("timeout must be above zero; leave it out for assemble.timeout");
  return {std::move(info), timeout};
}

DumpRequest read_dump_request(const std::string& body) {
  constexpr std::string_view kExample = R"({"file": "event.h5", "before": "5s", "after": "1s"})";
  const Body keys = read_object(body, kExample);
  allow_keys(keys, {"file", "before", "after", "metadata"});
  DumpRequest request{read_file_and_metadata(keys), read_time_at(keys, "before"),
                      read_time_at(keys, "after")};
  if (request.info.file.empty() || request.before + request.after == Duration::zero())
    reject("a dump needs a file, and a time before or after, as in {}", kExample);
  return request;
}

std::string read_stage_change(const std::string& body) {
  return json_text(read_object(body, R"({"threshold": 8})"));
}

Duration read_control_time(std::string_view key, std::string_view text) {
  try {
    const Duration time = parse_duration(text);
    if (time > 1h) reject("the time may be 1h at most");
    return time;
  } catch (const InputError& error) {
    reject("{}: {}", key, error.what());
  }
}

HttpAnswer json_answer(const std::string& json, int status) {
  return {"application/json", json + "\n", status};
}

HttpAnswer json_refusal(int status, const std::string& why) {
  return json_answer(json_text(Body{{"error", why}}), status);
}

std::string progress_json(const Progress& progress) {
  // The metadata is JSON already, and many clients may ask for it at the same moment.
  std::string text = json_text(progress_without_metadata(progress));
  text.pop_back();
  return fmt::format(R"({},"metadata":{}}})", text, progress.info.metadata);
}

std::string progress_list_json(const std::string& key, std::span<const Progress> jobs) {
  Body list = Body::array();
  for (const Progress& job : jobs) list.push_back(progress_without_metadata(job));
  return json_text(Body{{key, std::move(list)}});
}

std::string stage_json(const StageInfo& stage, std::size_t index) {
  return fmt::format(R"({{"index":{},"type":{},"parameters":{}}})", index,
                     json_text(Body(stage.type)),
                     stage.parameters.empty() ? "{}" : stage.parameters);
}

}  // namespace headrace
