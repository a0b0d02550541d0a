#include "tools/bench/result.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/json_text.hpp"
#include "machine/cores.hpp"
#include "source/udp/udp_socket.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr unsigned kStepBits = 6;  // Each doubling has 2^6 buckets.

Json machine_json(const std::string& gpu) {
  std::ifstream info("/proc/cpuinfo");
  std::string line;
  while (std::getline(info, line) && !line.starts_with("model name")) {
  }
  utsname system{};
  uname(&system);
  return {{"cpu", line.empty() ? system.machine : line.substr(line.find(':') + 2)},
          {"cores", allowed_cores().size()},
          {"gpu", gpu},
          {"kernel", system.release},
          {"ucx", ucx::version()},
          {"socket_buffer",
           request_receive_buffer(make_udp_socket(AF_INET), UdpOptions().socket_buffer)}};
}

Json measurement_json(const Measurement& one) {
  Json json{{"name", one.name},
            {"gbit_per_s", one.median()},
            {"runs", one.runs},
            {"spread", one.spread()}};
  if (one.cores) json["cores"] = *one.cores;
  if (const auto& latency = one.latency) {
    json["latency_us"] = {{"p50", latency->p50}};
    if (latency->p99 > 0)
      json["latency_us"].update({{"p99", latency->p99}, {"p99.9", latency->p999}});
  }
  if (one.held_frames > 0)
    json["held"] = {{"frames", one.held_frames}, {"seconds", in_seconds(one.held_for)}};
  if (!one.note.empty()) json["note"] = one.note;
  return json;
}

double frames_per_second(const Result& result) {
  return result.measured.median() * 1e9 / 8 / static_cast<double>(result.counted_bytes);
}

/// A value of 0 gives a blank cell.
std::string cell(double value, int width, int decimals = 1) {
  return value > 0 ? fmt::format("{:>{}.{}f}", value, width, decimals) : std::string(width, ' ');
}

}  // namespace

void Histogram::add(Duration duration) {
  const auto nanoseconds = static_cast<std::uint64_t>(std::max<std::int64_t>(duration.count(), 0));
  const std::size_t shift = std::bit_width(nanoseconds >> (kStepBits + 1));
  ++counts_.at((shift << kStepBits) + (nanoseconds >> shift));
  ++total_;
}

std::optional<Latency> Histogram::latency() const {
  if (total_ == 0) return std::nullopt;
  const auto at = [&](double share) {
    std::size_t bucket = 0;
    for (std::uint64_t seen = counts_[0];
         static_cast<double>(seen) < share * static_cast<double>(total_);)
      seen += counts_[++bucket];
    const std::size_t shift = std::max<std::size_t>(bucket >> kStepBits, 1) - 1;
    return (static_cast<double>(bucket - (shift << kStepBits)) + 0.5) *
           static_cast<double>(1ULL << shift) / 1000;
  };
  return Latency{at(0.5), at(0.99), at(0.999)};
}

double Measurement::median() const {
  if (runs.empty()) return 0;
  std::vector<double> sorted = runs;
  std::ranges::sort(sorted);
  return (sorted[sorted.size() / 2] + sorted[(sorted.size() - 1) / 2]) / 2;
}

double Measurement::spread() const {
  return runs.empty() ? 0 : (std::ranges::max(runs) - std::ranges::min(runs)) / median();
}

std::string heading(const std::string& gpu) {
  const Json machine = machine_json(gpu);
  return fmt::format(
      "{} cores of {}; {}; socket buffers of {}. All traffic stays on this machine unless a row "
      "names another host.\n"
      "{:<52}{:>9}{:>7}{:>6}{:>9}{:>9}{:>9}{:>9}{:>7}\n",
      allowed_cores().size(), machine["cpu"].get<std::string>(), gpu.empty() ? "no GPU" : gpu,
      format_size(machine["socket_buffer"]), "", "Gbit/s", "spread", "cores", "p50 us", "p99",
      "p99.9", "baseline", "ratio");
}

std::string row(const Result& result) {
  const Measurement& measured = result.measured;
  const Measurement& baseline = result.baseline;
  const Latency latency = measured.latency.value_or(Latency{});
  std::vector<std::string> remarks{baseline.name, measured.note};
  if (!baseline.note.empty()) remarks.front() += fmt::format(" ({})", baseline.note);
  if (baseline.latency && baseline.runs.empty())
    remarks.front() += fmt::format(": {:.2f} us", baseline.latency->p50);
  if (baseline.latency && baseline.runs.empty() && baseline.latency->p99 > 0)
    remarks.front() += fmt::format(", p99 {:.2f}", baseline.latency->p99);
  if (result.packets_per_frame > 0 && !measured.runs.empty()) {
    remarks.push_back(fmt::format(
        "{:.2f} M packets/s",
        frames_per_second(result) * static_cast<double>(result.packets_per_frame) / 1e6));
  }
  std::string text =
      fmt::format("{:<52}{}{:>7}{}{}{}{}{}{}", measured.name, cell(measured.median(), 9),
                  measured.runs.size() > 1 ? fmt::format("{:.0f}%", 100 * measured.spread()) : "",
                  cell(measured.cores.value_or(0), 6), cell(latency.p50, 9), cell(latency.p99, 9),
                  cell(latency.p999, 9), cell(baseline.median(), 9),
                  cell(baseline.runs.empty() ? 0 : measured.median() / baseline.median(), 7, 2));
  std::erase(remarks, "");
  for (const std::string& remark : remarks)
    text += (&remark == &remarks.front() ? "  " : "; ") + remark;
  return text + "\n";
}

std::string to_json(const std::string& gpu, const std::vector<Result>& results) {
  Json json{{"machine", machine_json(gpu)}, {"results", Json::array()}};
  for (const Result& result : results) {
    Json entry = measurement_json(result.measured);
    const double frames = frames_per_second(result);
    entry.update({{"transport", result.transport},
                  {"frame_bytes", result.frame_bytes},
                  {"frames_per_s", frames},
                  {"packets_per_s", frames * static_cast<double>(result.packets_per_frame)},
                  {"baseline", measurement_json(result.baseline)}});
    json["results"].push_back(entry);
  }
  return json_text(json, 2) + "\n";
}

}  // namespace headrace::bench
