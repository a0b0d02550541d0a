#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "monitor/http_server.hpp"
#include "monitor/latest_frame.hpp"
#include "report/report.hpp"

namespace headrace {

/// Serves the live page and the metrics on `output.metrics`. The status pages are rendered once a
/// second, so that no number of requests for them can slow the stream.
class Dashboard {
 public:
  struct Options {
    Address address;
    /// The pipeline file's name, for the page's title.
    std::string name;
    StreamInfo stream;
    Sampling sampling;
    /// What goes into each of this relay's own stages.
    std::vector<ArrayType> stage_inputs;
    /// If it is not empty, only a request with this token is shown frames.
    std::string token;
    /// Whether frames carry a capture's timestamps, so that their age says nothing about the relay.
    bool recorded_times = false;
    MemoryKind memory = MemoryKind::host;
    std::optional<int> gpu;
  };

  /// The dashboard must be destroyed before the pool that its frames come from.
  explicit Dashboard(const Options& options);

  /// The engine's thread calls this for each published batch.
  void observe(const FrameBatch& batch);
  /// Renders the pages from a new report. The relay calls this about once a second.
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
  /// The Authorization header that a request for frames needs. It is empty without a token.
  std::string authorization_;
  bool recorded_times_;
  Report shown_;
  /// The sum, over all seconds, of the frames that the busiest group took in that second.
  std::uint64_t delivered_ = 0;
  /// A JSON object for each second.
  std::deque<std::string> history_;
  Guarded<Histogram> assembly_;
  Guarded<std::shared_ptr<const Pages>> pages_;
  LatestFrame latest_;
  HttpServer server_;
};

}  // namespace headrace
