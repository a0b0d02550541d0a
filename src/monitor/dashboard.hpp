#pragma once

#include <deque>
#include <memory>
#include <string>

#include "config/config.hpp"
#include "monitor/http_server.hpp"
#include "monitor/latest_frame.hpp"
#include "report/report.hpp"

namespace headrace {

/// What `output.metrics` serves. Its pages are made once a second, so that no request, and no
/// number of them, touches the stream.
class Dashboard {
 public:
  /// It must go before the pool that its frames come from.
  Dashboard(const Config& config, const Address& address, MemoryKind memory,
            std::optional<int> gpu);

  /// From the engine's thread.
  void observe(const FrameBatch& batch);
  void show(const Report& report);
  [[nodiscard]] const Address& address() const { return server_.address(); }

 private:
  struct Pages {
    Time made;
    std::string metrics;
    std::string health;
    std::string status;
  };

  [[nodiscard]] std::map<std::string, HttpServer::Route> routes();

  StreamInfo stream_;
  std::string name_;
  /// Empty without a token.
  std::string authorization_;
  /// A capture's frames bear the times at which it was made.
  bool times_are_ours_;
  Report shown_;
  /// Each second's frames of the group that took most in it.
  std::uint64_t delivered_ = 0;
  /// A JSON object for each second.
  std::deque<std::string> history_;
  Guarded<Histogram> assembly_;
  Guarded<std::shared_ptr<const Pages>> pages_;
  LatestFrame latest_;
  HttpServer server_;
};

}  // namespace headrace
