#include "relay/relay.hpp"

#include <future>

#include "core/guarded.hpp"
#include "python/bindings.hpp"

namespace headrace::python {
namespace {

struct Order {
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
  explicit BackgroundRelay(Order order)
      : report_(std::async(std::launch::async,
                           [this, order = std::move(order)] { return run(order); })) {}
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
  std::string run(const Order& order) {
    Config config =
        order.text
            ? Config::of(Setting::parse(*order.text, "the pipeline", order.changes), order.file)
            : Config::load(order.file, order.changes);
    if (!order.private_token.empty()) {
      config.token = order.private_token;
      config.quiet = true;
    }
    const bool listens = config.listen.has_value();
    Relay relay(std::move(config), order.save);
    address_.with([&](auto& address) { address = listens ? relay.address().text() : ""; });
    relay.run(stop_, order.duration, [](const Report&) {});
    return relay.report().json();
  }

  std::atomic<bool> stop_{false};
  Guarded<std::optional<std::string>> address_;
  std::shared_future<std::string> report_;
};

using Running = Threaded<BackgroundRelay>;

void construct_relay(Running* self, std::string file, std::optional<std::string> text,
                     std::vector<std::string> changes, const std::string& save, bool force,
                     std::optional<double> duration, std::string private_token) {
  Order order{std::move(file),         std::move(text), std::move(changes), {}, {},
              std::move(private_token)};
  if (!save.empty()) order.save = {save, force};
  if (duration) order.duration = from_seconds(*duration);
  new (self) Running("relay", std::move(order));
}

}  // namespace
}  // namespace headrace::python

// Its exceptions are translated by `_native`, which the package always imports first.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native_relay, module) {
  using namespace headrace::python;
  using namespace nb::literals;
  nb::class_<Running>(module, "Relay")
      .def("__init__", construct_relay, "file"_a, "text"_a.none(), "changes"_a, "save"_a, "force"_a,
           "duration"_a.none(), "private_token"_a)
      .def("address",
           [](const Running& self) { return self.with(std::mem_fn(&BackgroundRelay::address)); })
      .def("stop", [](const Running& self) { self.with(std::mem_fn(&BackgroundRelay::stop)); })
      .def("wait", [](const Running& self, double seconds) {
        return self.with([&](BackgroundRelay& it) { return it.wait(from_seconds(seconds)); });
      });
}
