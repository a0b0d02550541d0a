#include "relay/relay.hpp"

#include <future>

#include "core/guarded.hpp"
#include "python/interpreter_host.hpp"
#include "python/stage_call.hpp"
#include "python/stage_memory.hpp"
#include "tools/cli/hosted_run.hpp"

namespace headrace::python {
namespace {

struct RelayRequest {
  std::string file;
  /// If set, this is the pipeline, and `file` is not read.
  std::optional<std::string> text;
  std::vector<std::string> changes;
  std::optional<SaveOptions> save;
  std::optional<Duration> duration;
  /// If not empty, the relay requires this token, so that only its own process can connect.
  std::string private_token;
  /// The `Host` of any Python stages.
  nb::handle host;
};

/// Creates and runs a relay on a background thread. A relay pins the thread that creates it to its
/// cores, which must not happen to a Python thread.
class BackgroundRelay {
 public:
  explicit BackgroundRelay(RelayRequest request) try
      : report_(std::async(std::launch::async,
                           [this, request = std::move(request)] { return run(request); })) {
  } catch (const std::system_error& error) {
    throw Error(message_of(error));
  }
  BackgroundRelay(BackgroundRelay&&) = delete;
  ~BackgroundRelay() { stop(); }

  void stop() { stop_ = true; }
  /// Returns nothing until the relay exists, and an empty string if it has no listener.
  [[nodiscard]] std::optional<std::string> address() const { return address_.get(); }
  /// It is empty if the relay takes no commands, and is set before `address` is.
  [[nodiscard]] std::string control_address() const { return control_address_.get(); }
  /// Returns the report as JSON, or nothing if the relay is still running after `timeout`. If the
  /// relay failed, this throws its exception.
  [[nodiscard]] std::optional<std::string> wait(Duration timeout) const {
    if (report_.wait_for(timeout) != std::future_status::ready) return std::nullopt;
    return report_.get();
  }

  /// Stops a relay that has Python stages, and says whether it has let go of them within
  /// `patience`. Any other relay needs nothing from Python, and so is safe to wait for.
  [[nodiscard]] bool frees_python(Duration patience) {
    stop();
    return !uses_python_ || report_.wait_for(patience) == std::future_status::ready;
  }

 private:
  std::string run(const RelayRequest& request) {
    InterpreterHost host(request.host, uses_python_);
    const GiveUp stopped = [this] { return stop_.load(); };
    Config config = request.text
                        ? Config::of(Setting::parse(*request.text, "the pipeline", request.changes),
                                     request.file, {}, stopped)
                        : Config::load(request.file, request.changes, {}, stopped);
    if (!request.private_token.empty()) {
      config.token = request.private_token;
      config.quiet = true;
    }
    const bool listens = config.listen.has_value();
    const bool takes_commands = config.control.has_value();
    Relay relay(std::move(config), request.save);
    if (takes_commands) control_address_.set(relay.control_address().as_destination().text());
    address_.with([&](auto& address) { address = listens ? relay.address().text() : ""; });
    relay.run(stop_, request.duration, [](const Report&) {});
    return relay.report().json();
  }

  std::atomic<bool> stop_{false};
  std::atomic<bool> uses_python_{false};
  Guarded<std::optional<std::string>> address_;
  Guarded<std::string> control_address_;
  std::shared_future<std::string> report_;
};

/// Owns a relay and the host of its Python stages.
class RelayHandle {
 public:
  explicit RelayHandle(RelayRequest request)
      : host_(nb::borrow(request.host)),
        relay_(std::make_unique<Threaded<BackgroundRelay>>("relay", std::move(request))) {}
  RelayHandle(RelayHandle&&) = delete;

  /// The garbage collector may run this on the stage's own thread, or under a lock that the stage
  /// needs. Rather than deadlock, it leaves such a relay to end by itself.
  // NOLINTNEXTLINE(bugprone-exception-escape): `with` throws only in a forked child.
  ~RelayHandle() {
    const Duration patience = on_relay_thread() || Py_IsInitialized() == 0 ? 0s : 10s;
    if (getpid() != owner_ || with([&](BackgroundRelay& it) { return it.frees_python(patience); }))
      return;
    host_.release();
    static_cast<void>(relay_.release());  // NOLINT(bugprone-unused-return-value)
  }

  template <typename Work>
  std::invoke_result_t<Work, BackgroundRelay&> with(Work work) const {
    return relay_->with(work);
  }

 private:
  pid_t owner_ = getpid();
  nb::object host_;
  std::unique_ptr<Threaded<BackgroundRelay>> relay_;
};

void construct_relay(RelayHandle* self, std::string file, std::optional<std::string> text,
                     std::vector<std::string> changes, const std::string& save, bool force,
                     std::optional<double> duration, std::string private_token, nb::handle host) {
  RelayRequest request{
      std::move(file), std::move(text), std::move(changes), {}, {}, std::move(private_token), host};
  if (!save.empty()) request.save = {save, force};
  if (duration) request.duration = from_seconds(*duration);
  new (self) RelayHandle(std::move(request));
}

int run_command(const nb::bytes& answer, nb::handle host) {
  const std::string_view arguments(answer.c_str(), answer.size());
  const GilRelease gil_release;
  std::atomic<bool> in_use{false};
  InterpreterHost hosting(host, in_use);
  return cli::run_hosted(arguments);
}

void bind_relay(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<RelayHandle>(module, "Relay")
      .def("__init__", construct_relay, "file"_a, "text"_a.none(), "changes"_a, "save"_a, "force"_a,
           "duration"_a.none(), "private_token"_a, "host"_a)
      .def(
          "address",
          [](const RelayHandle& self) { return self.with(std::mem_fn(&BackgroundRelay::address)); })
      .def("control_address",
           [](const RelayHandle& self) {
             return self.with(std::mem_fn(&BackgroundRelay::control_address));
           })
      .def("stop", [](const RelayHandle& self) { self.with(std::mem_fn(&BackgroundRelay::stop)); })
      .def("wait", [](const RelayHandle& self, double seconds) {
        return self.with([&](BackgroundRelay& it) { return it.wait(from_seconds(seconds)); });
      });
  module.def("run_command", run_command);
  bind_stage_call(module);
  bind_stage_memory(module);
}

}  // namespace
}  // namespace headrace::python

// This module's exceptions are translated by `_native`, which the package always imports first.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native_relay, module) { headrace::python::bind_relay(module); }
