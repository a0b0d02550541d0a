#include <algorithm>
#include <nlohmann/json.hpp>

#include "control/control_folder.hpp"
#include "control/control_json.hpp"
#include "control/request_guard.hpp"
#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  const std::string text(reinterpret_cast<const char*>(input.data()), input.size());
  const auto head_size = HttpRequest::head_size(text);
  const auto request = HttpRequest::parse(text);
  if (!head_size || !request) throw InputError("it is not a request");
  expect(guard_request(*request, "a token that no input has").has_value());
  if (const auto refusal = guard_request(*request, "")) {
    expect(nlohmann::json::accept(refusal->body));
    throw InputError(refusal->body);
  }
  expect(!request->headers.contains("origin"));
  const std::string body = text.substr(*head_size);
  if (request->method == "GET") {
    expect(read_control_time("wait", request->query) <= 1h);
  } else if (request->method == "PATCH") {
    expect(nlohmann::json::parse(read_stage_change(body)).is_object());
  } else {
    Progress progress;
    progress.info = request->path == "/dumps" ? read_dump_request(body).info
                                              : read_acquisition_request(body).info;
    expect(nlohmann::json::accept(progress_json(progress)));
    const std::filesystem::path folder = "/nonexistent/data";
    const auto path = file_to_write(folder, progress.info.file).lexically_normal();
    expect(std::ranges::mismatch(folder, path).in1 == folder.end());
  }
}
