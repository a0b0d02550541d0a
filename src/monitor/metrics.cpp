#include "monitor/metrics.hpp"

#include <fmt/format.h>

#include <span>

#include "report/counter_names.hpp"

namespace headrace {
namespace {

std::string metric_label(std::string_view key, const std::string& value) {
  std::string text = fmt::format("{}=\"", key);
  for (const char letter : value) {
    if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

class Exposition {
 public:
  /// Begins a metric, whose samples follow.
  Exposition& family(const std::string& name, std::string_view type, std::string_view help) {
    name_ = "headrace_" + name;
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
    return *this;
  }

  template <typename Number>
  void sample(Number value, const std::string& labels = "", std::string_view ending = "") {
    text_ +=
        fmt::format("{}{}{} {}\n", name_, ending, labels.empty() ? "" : "{" + labels + "}", value);
  }

  void histogram(const std::string& name, std::string_view help, const Histogram& histogram) {
    family(name, "histogram", help);
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
      count += histogram.counts[i];
      const bool last = i == Histogram::kBounds.size();
      sample(count,
             metric_label("le",
                          last ? "+Inf" : fmt::format("{:g}", in_seconds(Histogram::kBounds[i]))),
             "_bucket");
    }
    sample(histogram.seconds, "", "_sum");
    sample(count, "", "_count");
  }

  template <typename Counts>
  Exposition& counter(std::string_view prefix, std::string_view what,
                      const CounterName<Counts>& entry) {
    return family(fmt::format("{}_{}_total", prefix, entry.key), "counter",
                  fmt::format("{} that {}.", what, entry.meaning));
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void add_acquisitions(Exposition& page, const AcquisitionsReport& all) {
  page.family("acquisitions_total", "counter", "Acquisitions that are over, by their state.");
  page.sample(all.done, metric_label("state", "done"));
  page.sample(all.failed, metric_label("state", "failed"));
  page.family("acquisitions_frames_written_total", "counter", "Frames in acquisitions' files.")
      .sample(all.written);
  page.family("acquisitions_frames_dropped_total", "counter",
              "Frames that an acquisition's file did not get.")
      .sample(all.dropped);
  const AcquisitionsReport::Latest latest = all.latest.value_or(AcquisitionsReport::Latest());
  page.family("acquisition_id", "gauge", "The latest acquisition's id, or 0.")
      .sample(latest.info.id);
  page.family("acquisition_state", "gauge", "1 for the state that the latest acquisition is in.");
  for (const std::string state : AcquisitionsReport::kStates)
    page.sample(state == latest.state ? 1 : 0, metric_label("state", state));
  page.family("acquisition_frames", "gauge", "The latest acquisition's frames, by count.");
  page.sample(latest.info.frames, metric_label("count", "expected"));
  page.sample(latest.written, metric_label("count", "written"));
  page.sample(latest.dropped, metric_label("count", "dropped"));
  for (const auto& entry : kFrameCounters)
    page.sample(latest.frames.*entry.count, metric_label("count", entry.key));
}

}  // namespace

std::string metrics_of(const Report& report, const Histogram& assembly) {
  Exposition page;
  for (const auto& entry : kPacketCounters) {
    page.counter("packets", "Packets", entry).sample(report.packets.*entry.count);
    page.counter("port_packets", "Each port's packets", entry);
    for (const PortReport& port : report.ports)
      page.sample(port.packets.*entry.count, metric_label("port", port.name));
  }
  for (const auto& entry : report.from_frames ? kUpstreamFrameCounters : kFrameCounters)
    page.counter("frames", "Frames", entry).sample(report.frames.*entry.count);
  for (const auto& entry : kGroupCounters) {
    page.counter("group_frames", "Each group's frames", entry);
    for (const auto& [name, counts] : report.groups)
      page.sample(counts.*entry.count, metric_label("group", name));
  }
  add_acquisitions(page, report.acquisitions);
  page.family("health", "gauge", "1 for the state that the stream is in.");
  for (const std::string state : Health::kStates)
    page.sample(state == report.health.state_name() ? 1 : 0, metric_label("state", state));
  page.family("bottleneck", "gauge", "1 for the step that is the bottleneck, if any.");
  for (const std::string step : std::span(Health::kSteps).subspan(1))
    page.sample(step == report.health.bottleneck_name() ? 1 : 0, metric_label("step", step));
  page.family("stage_busy_seconds_total", "counter",
              "The time for which each timed stage was busy.");
  for (const StageLoad& stage : report.stages)
    page.sample(in_seconds(stage.busy), metric_label("stage", stage.name));
  page.family("stage_bottleneck", "gauge", "1 for the stage that is the bottleneck, if any.");
  for (const StageLoad& stage : report.stages)
    page.sample(stage.name == report.health.stage ? 1 : 0, metric_label("stage", stage.name));
  page.family("port_frames_behind", "gauge",
              "How many frames each port is behind the leading port.");
  for (const PortReport& port : report.ports)
    page.sample(port.frames_behind, metric_label("port", port.name));
  page.family("sender_restarts_total", "counter", "Restarts of the sender.")
      .sample(report.restarts);
  page.family("processed_bytes_total", "counter", "Bytes that went into the stages.")
      .sample(report.processed_bytes());
  page.family("published_bytes_total", "counter", "Bytes that came out of the stages.")
      .sample(report.published_bytes);
  page.family("pool_bytes", "gauge", "The size of the pool of finished frames.")
      .sample(report.pool.bytes);
  page.family("pool_in_use_bytes", "gauge", "Bytes of the pool that are in use.")
      .sample(report.pool.in_use);
  page.family("pool_quarantined_bytes", "gauge",
              "Bytes of the pool that a lost consumer may still be reading.")
      .sample(report.pool.quarantined);
  page.histogram("assembly_latency_seconds", "From a frame's first packet until it is published.",
                 assembly);
  page.histogram("consumer_latency_seconds", "From sending a frame until it is given back.",
                 report.turnaround);
  page.family("consumer_info", "gauge", "Each connected consumer and its path.");
  for (const Connection& connection : report.connections) {
    if (!connection.present) continue;
    page.sample(
        1, fmt::format("{},{},{},zero_copy=\"{}\"", metric_label("consumer", connection.consumer),
                       metric_label("group", connection.group),
                       metric_label("transport", connection.path.transport),
                       connection.path.zero_copy()));
  }
  return page.text();
}

}  // namespace headrace
