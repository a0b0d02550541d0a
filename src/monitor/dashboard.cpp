#include "monitor/dashboard.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/json_text.hpp"
#include "core/units.hpp"
#include "monitor/curve_js.hpp"
#include "monitor/frame_js.hpp"
#include "monitor/metrics.hpp"
#include "monitor/page_html.hpp"
#include "monitor/page_js.hpp"
#include "monitor/plot_js.hpp"
#include "monitor/waterfall_js.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

constexpr std::size_t kSecondsCharted = 300;
constexpr Duration kStaleAfter = 10s;
constexpr const char* kJsonType = "application/json";
constexpr const char* kScriptType = "text/javascript; charset=utf-8";

/// The frames lost between two reports.
std::uint64_t lost_since(const Report& report, const Report& earlier) {
  std::uint64_t at_output = report.acquisitions.dropped -
                            std::min(earlier.acquisitions.dropped, report.acquisitions.dropped);
  for (const auto& [name, counts] : report.groups) {
    const std::uint64_t lost = report.lost_by(name);
    at_output = std::max(at_output, lost - std::min(earlier.lost_by(name), lost));
  }
  return at_output + report.frames.lost() - std::min(earlier.frames.lost(), report.frames.lost());
}

std::uint64_t delivered_since(const Report& report, const Report& earlier) {
  std::uint64_t max_delivered = report.acquisitions.written - earlier.acquisitions.written;
  for (const auto& [name, counts] : report.groups) {
    const auto before = earlier.groups.find(name);
    max_delivered = std::max(
        max_delivered,
        counts.delivered - (before != earlier.groups.end() ? before->second.delivered : 0));
  }
  return max_delivered;
}

/// Returns the running totals of each step as JSON. The page computes rates from them.
std::string history_entry(const Report& report, const Report& earlier, std::uint64_t delivered) {
  const PacketCounts& packets = report.packets;
  std::vector<double> busy;
  busy.reserve(report.stages.size());
  for (const StageLoad& stage : report.stages) busy.push_back(in_seconds(stage.busy));
  return json_text(nlohmann::json{
      {"time", in_seconds(now().time_since_epoch())},
      {"bytes", report.processed_bytes()},
      {"pool", static_cast<double>(report.pool.in_use) / static_cast<double>(report.pool.bytes)},
      {"newly_lost", lost_since(report, earlier)},
      {"busy", busy},
      {"receive", {packets.received, packets.lost_before_receive}},
      {"assemble", {report.frames.complete + report.frames.incomplete, report.frames.lost()}},
      {"process", {report.frames.published, packets.no_buffer}},
      {"deliver", {delivered, report.lost_at_output()}}});
}

}  // namespace

Dashboard::Dashboard(const Options& options)
    : stream_(options.stream),
      name_(options.name),
      authorization_(options.token.empty() ? "" : basic_authorization(options.token)),
      recorded_times_(options.recorded_times),
      latest_(options.stream, options.sampling, options.stage_inputs, options.memory, options.gpu),
      server_(options.address, routes()) {}

std::map<std::string, HttpServer::Route> Dashboard::routes() {
  using Answer = HttpAnswer;
  const auto fixed = [](const char* type, const char* text) {
    return [=](const std::string&) { return Answer{type, text}; };
  };
  const auto made = [this](const char* type, std::string Pages::* page) {
    return [this, type, page](const std::string&) {
      const auto pages = pages_.get();
      if (pages && now() - pages->made < kStaleAfter) return Answer{type, (*pages).*page};
      return Answer{"text/plain", "The relay is not running.\n", 503};
    };
  };
  const auto frame = [this](const std::string& shown) {
    if (authorization_.empty() || same_secret(shown, authorization_))
      return Answer{kJsonType, latest_.json()};
    return Answer{"text/plain", "Frames need the relay's token, as in `curl -u :TOKEN`.\n", 403};
  };
  return {{"/", fixed("text/html; charset=utf-8", kPageHtml)},
          {"/page.js", fixed(kScriptType, kPageScript)},
          {"/curve.js", fixed(kScriptType, kCurveScript)},
          {"/frame.js", fixed(kScriptType, kFrameScript)},
          {"/plot.js", fixed(kScriptType, kPlotScript)},
          {"/waterfall.js", fixed(kScriptType, kWaterfallScript)},
          {"/metrics", made("text/plain; version=0.0.4; charset=utf-8", &Pages::metrics)},
          {"/health", made(kJsonType, &Pages::health)},
          {"/page/status", made(kJsonType, &Pages::status)},
          {"/page/frame", frame}};
}

void Dashboard::observe(const FrameBatch& batch) {
  const Time time = now();
  latest_.offer(batch, time);
  if (recorded_times_) return;
  assembly_.with([&](Histogram& histogram) {
    for (const FrameInfo& frame : batch.frames)
      histogram.add(std::max(time - frame.received, Duration::zero()));
  });
}

void Dashboard::show(const Report& report) {
  delivered_ += delivered_since(report, shown_);
  history_.push_back(history_entry(report, shown_, delivered_));
  shown_ = report;
  const Health& health = report.health;
  if (history_.size() > kSecondsCharted + 1) history_.pop_front();

  const nlohmann::json health_json{{"state", health.state_name()},
                                   {"bottleneck", health.bottleneck_name()},
                                   {"stage", health.stage},
                                   {"text", health.text}};
  nlohmann::json stream{{"name", name_},
                        {"dtype", name_of(stream_.dtype)},
                        {"shape", stream_.shape},
                        {"stages", nlohmann::json::array()}};
  for (const StageInfo& stage : stream_.stages) stream["stages"].push_back(stage.type);
  Report current = report;
  std::erase_if(current.connections,
                [](const Connection& connection) { return !connection.present; });
  pages_.set(std::make_shared<const Pages>(
      Pages{now(), metrics_of(report, assembly_.get()), json_text(health_json) + "\n",
            fmt::format(R"({{"health":{},"stream":{},"report":{},"history":[{}]}})",
                        json_text(health_json), json_text(stream), current.json(),
                        fmt::join(history_, ","))}));
}

}  // namespace headrace
