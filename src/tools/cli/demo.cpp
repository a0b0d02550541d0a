#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <thread>

#include "core/at_exit.hpp"
#include "core/doorbell.hpp"
#include "core/log.hpp"
#include "machine/child.hpp"
#include "source/udp/udp_socket.hpp"
#include "tools/cli/support.hpp"

namespace headrace::cli {
namespace {

constexpr std::size_t kFrameBytes = 128 * kKiB;
constexpr const char* kPipeline = R"(
source: {{type: udp, listen: [{}], socket_buffer: {}}}
frame: {{shape: [256, 256], dtype: uint16}}
layout: {{preset: dqri}}
stages:
  - {{type: scale_offset, scale: 1.25, offset: -32}}
output: {{listen: 127.0.0.1:0, wait_for: 1, when_full: wait}}
)";

struct DemoSettings {
  std::size_t ports = 0;
  std::size_t socket_buffer = 0;
  Rate rate;
};

/// Chooses the ports and a rate at which the socket buffers can absorb a short stall of the relay,
/// so that nothing is lost on a busy machine.
DemoSettings lossless_settings() {
  const unsigned cores = usable_cores();
  DemoSettings settings{cores >= 8 ? 4U : 2U,
                        request_receive_buffer(make_udp_socket(AF_INET), 64 * kMiB),
                        {std::clamp(cores * cores * 0.25e9, 1e9, 10e9)}};
  constexpr double kMaxStallSeconds = 0.05;
  const auto buffered = [&] {
    return 8.0 * static_cast<double>(settings.ports * settings.socket_buffer) / kMaxStallSeconds;
  };
  if (buffered() < settings.rate.bits_per_second) settings.ports = 8;
  if (buffered() < settings.rate.bits_per_second) {
    settings.rate.bits_per_second = buffered();
    log::info(
        "Socket buffers are limited to {} here, which limits the rate. To raise the limit, run: "
        "sudo "
        "sysctl -w net.core.rmem_max={}",
        format_size(settings.socket_buffer), 64 * kMiB);
  }
  return settings;
}

/// Runs the sender, the relay and the consumer, and forwards their messages. It keeps the relay's
/// lines, because they give the ports that the relay chose.
class DemoProcesses {
 public:
  explicit DemoProcesses(const std::atomic<bool>& stop) : stop_(stop) {}

  Child& start(const std::string& role, std::vector<std::string> arguments) {
    if (log::options().min_level == log::Level::debug) arguments.emplace_back("--verbose");
    return children_.try_emplace(role, own_program(), arguments).first->second;
  }

  /// Waits for the relay's line that starts with `word`, and returns the text after `marker`.
  std::string await_relay(const std::string& word, const std::string& marker) {
    poll_until([&] {
      if (stop_) fail("interrupted before the demo began");
      return relay_lines_.contains(word);
    });
    const std::string& line = relay_lines_[word];
    return line.substr(line.find(marker) + marker.size());
  }

  void poll_until(const std::function<bool()>& done) {
    while (!done()) {
      std::this_thread::sleep_for(10ms);
      for (auto& child : children_) {
        child.second.read([&](const std::string& line) { show(child.first, line); });
        if (const int status = child.second.status().value_or(0); status != 0) {
          log::end_progress();
          print(child.second.output());
          fail("the {} failed with exit status {}", child.first, status);
        }
      }
    }
  }

 private:
  void show(const std::string& role, const std::string& line) {
    if (role == "relay") relay_lines_.emplace(line.substr(0, line.find(' ')), line);
    if (line.find(" Gbit/s ") != std::string::npos) {
      log::progress(line);
    } else if (!line.starts_with("waiting for 1") && !line.starts_with("consumer ")) {
      log::write(log::level_of(line), fmt::format("{:<9} {}", role + ":", line));
    }
  }

  const std::atomic<bool>& stop_;
  std::map<std::string, Child> children_;
  std::map<std::string, std::string> relay_lines_;
};

}  // namespace

Exit demo(const DemoArguments& arguments) {
  const std::atomic<bool>& stop = stop_on_signals();
  const ReportFile checked_early(arguments.report);
  DemoSettings settings = lossless_settings();
  if (!arguments.rate.empty()) settings.rate = parse_option("--rate", arguments.rate, parse_rate);
  if (!arguments.live.empty()) parse_option("--live", arguments.live, Address::parse);
  const double default_seconds = arguments.live.empty() ? 5 : 300;
  const double default_bits =
      default_seconds * (settings.rate.limited() ? settings.rate.bits_per_second : 10e9);
  const std::uint64_t frames =
      arguments.frames.empty()
          ? round_up<std::uint64_t>(static_cast<std::uint64_t>(default_bits / 8 / kFrameBytes), 100)
          : parse_option("--frames", arguments.frames, parse_count);

  std::string pipeline = std::filesystem::temp_directory_path() / "headrace-demo-XXXXXX";
  if (!FileDescriptor(mkstemp(pipeline.data())))
    fail("cannot create {}: {}; set TMPDIR", pipeline, errno_text());
  const AtExit remove_pipeline([&] { unlink(pipeline.c_str()); });
  std::ofstream(pipeline) << fmt::format(
      kPipeline, fmt::join(std::vector<std::string>(settings.ports, "127.0.0.1:0"), ", "),
      settings.socket_buffer);

  log::info("Three processes on this machine:  sender --UDP--> relay --UCX--> consumer");
  log::info("The sender simulates a detector: {} frames of 256 x 256 pixels, paced at {}.",
            format_count(frames),
            settings.rate.limited()
                ? fmt::format("{:.3g} Gbit/s", settings.rate.bits_per_second / 1e9)
                : "full speed");
  log::info("The relay assembles and rescales them. The consumer checks every pixel.\n");
  DemoProcesses processes(stop);
  std::vector<std::string> run{"run", pipeline};
  if (!arguments.report.empty()) run.insert(run.end(), {"--report", arguments.report});
  if (!arguments.live.empty())
    run.insert(run.end(), {"--set", "output.metrics='" + arguments.live + "'"});
  const Child& relay = processes.start("relay", run);
  const Child& consumer =
      processes.start("consumer", {"recv", "--verify", processes.await_relay("listening", " on ")});
  std::string ports = processes.await_relay("ready", "reading ");
  std::ranges::replace(ports, ' ', ',');
  const Child& sender = processes.start(
      "sender",
      {"send", pipeline, "--set", "source.listen=[" + ports + "]", "--frames",
       std::to_string(frames), "--rate",
       settings.rate.limited() ? fmt::format("{:.0f}bit", settings.rate.bits_per_second) : "max"});
  processes.poll_until([&] {
    if (stop) sender.interrupt();
    return sender.status().has_value();
  });
  relay.interrupt();
  processes.poll_until([&] { return relay.status() && consumer.status(); });

  log::end_progress();
  print(fmt::format("\n== Sender\n{}\n== Relay\n{}\n== Consumer\n{}", sender.output(),
                    relay.output(), consumer.output()));
  return Exit::done;
}

}  // namespace headrace::cli
