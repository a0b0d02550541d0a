// The bodies of control requests and answers, as src/control/openapi.json describes them. Readers
// throw InputError.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "control/commands.hpp"
#include "monitor/http_message.hpp"

namespace headrace {

struct AcquisitionRequest {
  AcquisitionInfo info;
  std::optional<Duration> timeout;
};

struct DumpRequest {
  AcquisitionInfo info;
  Duration before{};
  Duration after{};
};

AcquisitionRequest read_acquisition_request(const std::string& body);
DumpRequest read_dump_request(const std::string& body);
/// Returns the same object as plain JSON on one line.
std::string read_stage_change(const std::string& body);
/// Reads a time of up to an hour. `key` is what an error calls it.
Duration read_control_time(std::string_view key, std::string_view text);

HttpAnswer json_answer(const std::string& json, int status = 200);
HttpAnswer json_refusal(int status, const std::string& why);
std::string progress_json(const Progress& progress);
/// An object with the list under `key`. Metadata is left out, to keep it short.
std::string progress_list_json(const std::string& key, std::span<const Progress> jobs);
std::string stage_json(const StageInfo& stage, std::size_t index);

}  // namespace headrace
