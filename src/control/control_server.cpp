#include "control/control_server.hpp"

#include <fmt/ranges.h>

#include <charconv>

#include "control/control_folder.hpp"
#include "control/control_json.hpp"
#include "control/openapi_json.hpp"
#include "control/request_guard.hpp"
#include "core/guarded.hpp"
#include "core/task_queue.hpp"
#include "core/units.hpp"
#include "monitor/http_server.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxControlClients = 256;
constexpr std::size_t kMaxControlBody = 64 * kKiB;
constexpr long kMaxWaitingClients = 512;
constexpr std::uint64_t kMaxQueuedCommands = 64;
constexpr std::size_t kJobsListed = 100;
/// How long DELETE waits for the file to close, unless the request says otherwise.
constexpr Duration kTimeToEnd = 10s;

/// Returns what `work` returns, or the answer for what it throws.
template <typename Work>
std::invoke_result_t<Work> or_refusal(const Work& work) {
  try {
    return work();
  } catch (const NotFound& error) {
    return json_refusal(404, error.what());
  } catch (const Conflict& error) {
    return json_refusal(409, error.what());
  } catch (const InputError& error) {
    return json_refusal(400, error.what());
  } catch (const std::exception& error) {
    return json_refusal(500, message_of(error));
  }
}

/// A request that has found its route.
struct Call {
  const std::string& body;
  /// The number at the end of the path.
  std::uint64_t number = 0;
  std::optional<Duration> wait{};
};

/// Replaces a number at the end of the path by `N`, and returns it.
std::uint64_t cut_number(std::string& path) {
  const std::size_t start = path.rfind('/') + 1;
  const char* const end = path.data() + path.size();
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(path.data() + start, end, number);
  if (error == std::errc() && rest == end) {
    path.replace(start, std::string::npos, "N");
  } else if (path.ends_with("/N")) {
    path.clear();
  }
  return number;
}

std::optional<Duration> read_wait(const std::string& query, bool allowed) {
  constexpr std::string_view kWait = "wait=";
  if (query.empty()) return std::nullopt;
  if (!allowed || !query.starts_with(kWait) || query.find('&') != std::string::npos) {
    reject("unknown query '{:.100}'; this request takes {}", query,
           allowed ? "only wait, as in ?wait=10s" : "none");
  }
  return read_control_time("wait", query.substr(kWait.size()));
}

HttpAnswer created(std::string_view collection, std::uint64_t id) {
  HttpAnswer answer = json_answer(fmt::format(R"({{"id":{}}})", id), 201);
  answer.headers = fmt::format("Location: /{}/{}\r\n", collection, id);
  return answer;
}

/// The job's status, if it is over or the client has waited long enough.
std::optional<HttpAnswer> status_if_ready(const Jobs& jobs, std::uint64_t id, bool due) {
  return or_refusal([&]() -> std::optional<HttpAnswer> {
    const Progress progress = jobs.progress(id);
    if (!progress.over() && !due) return std::nullopt;
    return json_answer(progress_json(progress));
  });
}

/// The server's thread only routes requests and reads statuses. Whatever may block goes to one of
/// three queues, so that a slow change holds up neither an acquisition nor a dump.
class HttpControl final : public ControlServer {
 public:
  HttpControl(ControlOptions options, Commands commands)
      : options_(std::move(options)),
        commands_(commands),
        server_(options_.listen,
                {"control.listen", "hr-control", kMaxControlClients, kMaxControlBody,
                 [this](const HttpRequest& request) {
                   return or_refusal([&] { return handle(request); });
                 },
                 json_refusal}) {
    const auto wake = server_.waker();
    commands_.acquisitions.on_over(wake);
    if (commands_.dumps != nullptr) commands_.dumps->on_over(wake);
    wake_.set(wake);
    // A request may have come, and been dealt with, before these were set.
    wake();
  }

  [[nodiscard]] Address address() const override { return server_.address(); }

 private:
  struct Route {
    std::string_view method;
    std::string_view path;
    HttpOutcome (HttpControl::*answer)(const Call&);
    bool takes_wait = false;
  };

  HttpOutcome handle(const HttpRequest& request) {
    static constexpr std::array<Route, 11> kRoutes{{
        {"POST", "/acquisitions", &HttpControl::arm},
        {"GET", "/acquisitions", &HttpControl::list_acquisitions},
        {"GET", "/acquisitions/N", &HttpControl::show_acquisition, true},
        {"DELETE", "/acquisitions/N", &HttpControl::end_acquisition, true},
        {"GET", "/stages", &HttpControl::list_stages},
        {"GET", "/stages/N", &HttpControl::show_stage},
        {"PATCH", "/stages/N", &HttpControl::change_stage},
        {"POST", "/dumps", &HttpControl::dump},
        {"GET", "/dumps", &HttpControl::list_dumps},
        {"GET", "/dumps/N", &HttpControl::show_dump, true},
        {"GET", "/openapi.json", &HttpControl::describe},
    }};
    if (auto refusal = guard_request(request, options_.token)) return *std::move(refusal);
    std::string path = request.path;
    const std::uint64_t number = cut_number(path);
    std::vector<std::string_view> methods;
    for (const Route& route : kRoutes) {
      if (route.path != path) continue;
      if (route.method == request.method || (route.method == "GET" && request.method == "HEAD")) {
        return (this->*route.answer)(
            {request.body, number, read_wait(request.query, route.takes_wait)});
      }
      methods.push_back(route.method);
    }
    if (methods.empty())
      throw NotFound("there is no such path; try /acquisitions, /stages, /dumps or /openapi.json");
    HttpAnswer refusal =
        json_refusal(405, fmt::format("this path takes only {}", fmt::join(methods, " and ")));
    refusal.headers = fmt::format("Allow: {}, HEAD\r\n", fmt::join(methods, ", "));
    return refusal;
  }

  /// Runs a command on a queue. The client gets the answer that it returns. If it returns none, the
  /// client gets that of `then`.
  HttpOutcome enqueue(TaskQueue& queue, std::function<std::optional<HttpAnswer>()> command,
                      DeferredAnswer then = {Time::max(), nullptr}) {
    if (queue.posted() - queue.completed() >= kMaxQueuedCommands) {
      return json_refusal(429, fmt::format("{} such commands are queued; wait for their answers",
                                           kMaxQueuedCommands));
    }
    struct Result {
      bool is_there = false;
      std::optional<HttpAnswer> answer;
    };
    const auto result = std::make_shared<Guarded<Result>>();
    queue.post([this, result, command = std::move(command)] {
      result->set({true, or_refusal(command)});
      if (const auto wake = wake_.get()) wake();
    });
    return DeferredAnswer{then.due, [result, next = std::move(then.answer)](bool due) {
                            const auto [is_there, answer] = result->get();
                            return is_there && !answer ? next(due) : answer;
                          }};
  }

  HttpOutcome status(const Jobs& jobs, const Call& call) {
    const Duration wait = call.wait.value_or(0s);
    if (auto answer = status_if_ready(jobs, call.number, wait == 0s)) return *std::move(answer);
    if (waiting_.use_count() > kMaxWaitingClients) {
      return json_refusal(
          429, fmt::format("{} clients are waiting already; ask without wait", kMaxWaitingClients));
    }
    return DeferredAnswer{now() + wait, [&jobs, id = call.number, counted = waiting_](bool due) {
                            return status_if_ready(jobs, id, due);
                          }};
  }

  [[nodiscard]] std::filesystem::path path_for(const AcquisitionInfo& info) const {
    return info.file.empty() ? "" : file_to_write(options_.folder, info.file);
  }

  HttpOutcome arm(const Call& call) {
    return enqueue(acquisition_queue_, [this, body = call.body] {
      const auto [info, timeout] = read_acquisition_request(body);
      const std::filesystem::path path = path_for(info);
      NewFolders folders(path);
      const std::uint64_t id = commands_.acquisitions.arm(info, path, timeout);
      folders.keep();
      return created("acquisitions", id);
    });
  }

  HttpOutcome list_acquisitions(const Call&) {
    return json_answer(
        progress_list_json("acquisitions", commands_.acquisitions.latest(kJobsListed)));
  }

  HttpOutcome show_acquisition(const Call& call) { return status(commands_.acquisitions, call); }

  /// It answers once the acquisition is over, so that the client may arm the next at once.
  HttpOutcome end_acquisition(const Call& call) {
    const auto end = [this, id = call.number] {
      commands_.acquisitions.end(id);
      return std::nullopt;
    };
    const auto answer = [this, id = call.number, counted = waiting_](bool due) {
      return status_if_ready(commands_.acquisitions, id,
                             due || counted.use_count() > kMaxWaitingClients + 1);
    };
    return enqueue(acquisition_queue_, end, {now() + call.wait.value_or(kTimeToEnd), answer});
  }

  HttpOutcome list_stages(const Call&) {
    std::vector<std::string> stages;
    for (const StageInfo& stage : commands_.stages.stages())
      stages.push_back(stage_json(stage, stages.size()));
    return json_answer(fmt::format(R"({{"stages":[{}]}})", fmt::join(stages, ",")));
  }

  [[nodiscard]] std::string stage_at(std::size_t index) const {
    const std::vector<StageInfo> stages = commands_.stages.stages();
    if (index < stages.size()) return stage_json(stages[index], index);
    throw NotFound(fmt::format("there is no stage {}; the pipeline has {}, numbered from 0", index,
                               stages.size()));
  }

  HttpOutcome show_stage(const Call& call) { return json_answer(stage_at(call.number)); }

  HttpOutcome change_stage(const Call& call) {
    static_cast<void>(stage_at(call.number));  // It throws if there is no such stage.
    return enqueue(stage_queue_, [this, body = call.body, index = call.number] {
      commands_.stages.change(index, read_stage_change(body));
      return json_answer(stage_at(index));
    });
  }

  [[nodiscard]] DumpControl& dumps() const {
    if (commands_.dumps != nullptr) return *commands_.dumps;
    throw Conflict("this relay keeps no frames to dump; give it `record: {history: 10s}`");
  }

  HttpOutcome dump(const Call& call) {
    return enqueue(dump_queue_, [this, &dumps = dumps(), body = call.body] {
      const auto [info, before, after] = read_dump_request(body);
      const std::filesystem::path path = path_for(info);
      NewFolders folders(path);
      const std::uint64_t id = dumps.dump(info, path, before, after);
      folders.keep();
      return created("dumps", id);
    });
  }

  HttpOutcome list_dumps(const Call&) {
    return json_answer(progress_list_json("dumps", dumps().latest(kJobsListed)));
  }

  HttpOutcome show_dump(const Call& call) { return status(dumps(), call); }

  HttpOutcome describe(const Call&) { return HttpAnswer{"application/json", kOpenApi}; }

  ControlOptions options_;
  Commands commands_;
  /// Each waiting client holds a copy, which counts them.
  std::shared_ptr<int> waiting_ = std::make_shared<int>();
  Guarded<std::function<void()>> wake_;
  TaskQueue acquisition_queue_{"hr-control-arm", nullptr};
  TaskQueue stage_queue_{"hr-control-set", nullptr};
  TaskQueue dump_queue_{"hr-control-dump", nullptr};
  HttpServer server_;
};

}  // namespace

std::unique_ptr<ControlServer> ControlServer::open(const ControlOptions& options,
                                                   Commands commands) {
  std::error_code error;
  if (!options.folder.empty()) std::filesystem::create_directories(options.folder, error);
  if (error) reject("cannot make control.folder, {}: {}", options.folder.string(), error.message());
  return std::make_unique<HttpControl>(options, commands);
}

}  // namespace headrace
