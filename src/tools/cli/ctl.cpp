#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json_extent.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "discovery/http_call.hpp"
#include "headrace/delivery.hpp"
#include "tools/cli/support.hpp"

namespace headrace::cli {
namespace {

using Document = nlohmann::ordered_json;

/// A long wait is made of short ones, so that a relay whose host has died is noticed.
constexpr Duration kLongestPoll = 10s;
/// A change may have to read large calibration files before it is answered.
constexpr Duration kTimeToAnswer = 2min;

Address control_address(std::string_view text) {
  if (constexpr std::string_view kScheme = "http://"; text.starts_with(kScheme))
    text.remove_prefix(kScheme.size());
  if (text.ends_with('/')) text.remove_suffix(1);
  return Address::parse(text).as_destination();
}

Document parse_or_discard(const std::string& text) {
  constexpr int kDeepest = 100;
  if (JsonExtent::of(text).depth > kDeepest)
    reject("the JSON is nested more than {} deep; flatten it", kDeepest);
  return Document::parse(text, nullptr, false);
}

/// Each word is KEY=VALUE or a JSON object. A value that is not JSON is text.
Document object_of(const std::vector<std::string>& words) {
  Document object = Document::object();
  for (const std::string& word : words) {
    if (const Document whole = parse_or_discard(word); whole.is_object()) {
      object.update(whole);
      continue;
    }
    const std::size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos || word.starts_with('{'))
      reject("'{}' is neither KEY=VALUE, such as threshold=8, nor a JSON object", word);
    const std::string text = word.substr(equals + 1);
    const Document value = parse_or_discard(text);
    if (value.is_discarded() && (text.starts_with('[') || text.starts_with('{')))
      reject(R"('{}' has a value that is not JSON; quote its texts, as in 'key=["a", "b"]')", word);
    object[word.substr(0, equals)] = value.is_discarded() ? Document(text) : value;
  }
  return object;
}

class ControlClient {
 public:
  explicit ControlClient(const CtlArguments& arguments)
      : arguments_(arguments),
        address_(parse_option("ADDRESS", arguments.address, control_address)),
        jobs_(arguments.of_dumps || arguments.action == CtlArguments::Action::dump
                  ? "dumps"
                  : "acquisitions") {
    if (arguments.longest_wait)
      deadline_ =
          deadline_after(parse_option("--timeout", *arguments.longest_wait, parse_duration));
    if (!arguments.token_file) return;
    const std::string token = read_token(*arguments.token_file);
    if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; }))
      reject(
          "--token-file: a control token is one word of ASCII, and this file has something else");
    headers_ = fmt::format("Authorization: Bearer {}\r\n", token);
  }

  [[nodiscard]] Exit act() const {
    using Action = CtlArguments::Action;
    switch (arguments_.action) {
      case Action::arm:
      case Action::dump:
        return begin();
      case Action::wait:
        return await("GET", job());
      case Action::end:
        return await("DELETE", job());
      case Action::status:
        return show(ask("GET", job()));
      case Action::list:
        return show(ask("GET", "/" + jobs_));
      case Action::stages:
        return show(ask("GET", "/stages"));
      case Action::set:
        return show(
            ask("PATCH",
                fmt::format("/stages/{}", parse_option("STAGE", arguments_.number, parse_count)),
                json_text(object_of(arguments_.values))));
    }
    return Exit::bad_input;
  }

 private:
  /// Throws InputError for a refusal, and Error for any other failure.
  [[nodiscard]] Document ask(std::string_view method, const std::string& path,
                             const std::string& body = {}) const {
    HttpReply reply;
    try {
      reply = send_request(address_, {method, address_.text(), path, body, 0, headers_},
                           give_up_after(kTimeToAnswer, [] { return false; }));
    } catch (const Error& error) {
      fail("cannot reach {}: {}; check that the relay runs, and that this is its control.listen",
           address_.text(), error.what());
    }
    Document answer = parse_or_discard(reply.body);
    const bool succeeded = reply.status / 100 == 2;
    if (!answer.is_object() || (!succeeded && !answer["error"].is_string())) {
      fail(
          "{} did not answer as a relay's control server does; check that the relay still runs, "
          "and that this is its control.listen",
          address_.text());
    }
    if (succeeded) return answer;
    const auto why = answer["error"].get<std::string>();
    if (reply.status / 100 == 4) throw InputError(why);
    throw Error(why);
  }

  [[nodiscard]] std::string path_of(const Document& status) const {
    return fmt::format("/{}/{}", jobs_, status.at("id").get<std::uint64_t>());
  }

  /// The path of the acquisition or dump that was named, or else of the latest.
  [[nodiscard]] std::string job() const {
    if (!arguments_.number.empty())
      return fmt::format("/{}/{}", jobs_, parse_option("ID", arguments_.number, parse_count));
    const Document latest = ask("GET", "/" + jobs_).at(jobs_);
    if (latest.empty()) reject("the relay has had no {} yet", jobs_);
    return path_of(latest.back());
  }

  [[nodiscard]] Exit begin() const {
    Document body{{"metadata", object_of(arguments_.values)}};
    if (arguments_.file) body["file"] = *arguments_.file;
    if (arguments_.frames)
      body["frames"] = parse_option("--frames", *arguments_.frames, parse_count);
    if (arguments_.timeout) body["timeout"] = *arguments_.timeout;
    if (arguments_.before) body["before"] = *arguments_.before;
    if (arguments_.after) body["after"] = *arguments_.after;
    const Document answer = ask("POST", "/" + jobs_, json_text(body));
    if (!arguments_.wait) return show(answer);
    log::info("{} {}", jobs_ == "dumps" ? "began dump" : "armed acquisition",
              answer.at("id").dump());
    return await("GET", path_of(answer));
  }

  /// Asks until the job is over. Only the first request has the given method.
  [[nodiscard]] Exit await(std::string_view method, const std::string& path) const {
    for (;; method = "GET") {
      const Duration poll = std::clamp<Duration>(deadline_ - now(), 0s, kLongestPoll);
      const Document status = ask(method, fmt::format("{}?wait={}ns", path, poll.count()));
      const auto state = status.at("state").get<std::string>();
      if (state != "done" && state != "failed" && now() < deadline_) continue;
      show(status);
      if (status.contains("warning")) log::warn("{}", status.value("warning", ""));
      if (state == "done") return Exit::done;
      if (state == "failed") fail("it failed: {}", status.value("error", ""));
      log::warn("it is still {} after --timeout, and goes on", state);
      return Exit::timed_out;
    }
  }

  static Exit show(const Document& answer) {
    print(json_text(answer, 2) + "\n");
    return Exit::done;
  }

  const CtlArguments& arguments_;
  Address address_;
  /// It is `acquisitions` or `dumps`.
  std::string jobs_;
  std::string headers_;
  Time deadline_ = Time::max();
};

}  // namespace

Exit ctl(const CtlArguments& arguments) { return ControlClient(arguments).act(); }

}  // namespace headrace::cli
