#include "relay/relay.hpp"

#include <future>

#include "core/guarded.hpp"
#include "python/bindings.hpp"

namespace headrace::python {
namespace {

struct RelayRequest {
  std::string file;
  /// In place of the file's content.
  std::optional<std::string> text;
  std::vector<std::string> changes;
  std::optional<SaveOptions> save;
  std::optional<Duration> duration;
  /// If not empty, it serves its own process alone.
  std::string private_token;
};

/// On a thread of its own, since a relay confines the thread that makes it to its cores.
class BackgroundRelay {
 public:
  explicit BackgroundRelay(RelayRequest request)
      : report_(std::async(std::launch::async,
                           [this, request = std::move(request)] { return run(request); })) {}
  BackgroundRelay(BackgroundRelay&&) = delete;
  ~BackgroundRelay() { stop(); }

  void stop() { stop_ = true; }
  /// Empty without a listener, and nothing until it has been made.
  [[nodiscard]] std::optional<std::string> address() const { return address_.get(); }
  /// Nothing if it has not ended by then. Throws what the relay threw.
  [[nodiscard]] std::optional<std::string> wait(Duration timeout) const {
    if (report_.wait_for(timeout) != std::future_status::ready) return std::nullopt;
    return report_.get();
  }

 private:
  std::string run(const RelayRequest& request) {
    Config config = request.text
                        ? Config::of(Setting::parse(*request.text, "the pipeline", request.changes),
                                     request.file)
                        : Config::load(request.file, request.changes);
    if (!request.private_token.empty()) {
      config.token = request.private_token;
      config.quiet = true;
    }
    const bool listens = config.listen.has_value();
    Relay relay(std::move(config), request.save);
    address_.with([&](auto& address) { address = listens ? relay.address().text() : ""; });
    relay.run(stop_, request.duration, [](const Report&) {});
    return relay.report().json();
  }

  std::atomic<bool> stop_{false};
  Guarded<std::optional<std::string>> address_;
  std::shared_future<std::string> report_;
};

using RelayHandle = Threaded<BackgroundRelay>;

void construct_relay(RelayHandle* self, std::string file, std::optional<std::string> text,
                     std::vector<std::string> changes, const std::string& save, bool force,
                     std::optional<double> duration, std::string private_token) {
  RelayRequest request{std::move(file),         std::move(text), std::move(changes), {}, {},
                       std::move(private_token)};
  if (!save.empty()) request.save = {save, force};
  if (duration) request.duration = from_seconds(*duration);
  new (self) RelayHandle("relay", std::move(request));
}

}  // namespace
}  // namespace headrace::python

// Its exceptions are translated by `_native`, which the package always imports first.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native_relay, module) {
  using namespace headrace::python;
  using namespace nb::literals;
  nb::class_<RelayHandle>(module, "Relay")
      .def("__init__", construct_relay, "file"_a, "text"_a.none(), "changes"_a, "save"_a, "force"_a,
           "duration"_a.none(), "private_token"_a)
      .def(
          "address",
          [](const RelayHandle& self) { return self.with(std::mem_fn(&BackgroundRelay::address)); })
      .def("stop", [](const RelayHandle& self) { self.with(std::mem_fn(&BackgroundRelay::stop)); })
      .def("wait", [](const RelayHandle& self, double seconds) {
        return self.with([&](BackgroundRelay& it) { return it.wait(from_seconds(seconds)); });
      });
}
