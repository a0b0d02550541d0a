#include <nlohmann/json.hpp>

#include "config/config.hpp"
#include "core/log.hpp"
#include "relay/plan.hpp"
#include "tools/cli/support.hpp"
#include "tools/send/player.hpp"

namespace headrace::cli {
namespace {

PlayOptions options_to_reach(const Config& config, const SendArguments& arguments) {
  const std::optional<SendTarget> target = config.source->send_target();
  if (target && target->raw) {
    constexpr std::uint16_t kAnyPort = 4096;
    PlayOptions options;
    EthernetSender::Route& route = options.raw.emplace(target->raw->interface, target->raw->filter);
    if (!arguments.mac.empty()) route.mac = parse_option("--mac", arguments.mac, parse_mac);
    const bool by_group = config.layout->spec().position.fields()[LayoutSpec::kGroup] &&
                          !route.filter.groups.empty() && arguments.capture.empty();
    for (const Address& host : by_group ? route.filter.groups : std::vector{route.destination()}) {
      for (const std::uint16_t port : route.filter.ports)
        options.ports.push_back(host.with_port(port));
      if (route.filter.ports.empty()) options.ports.push_back(host.with_port(kAnyPort));
    }
    return options;
  }
  if (!arguments.mac.empty()) reject("--mac works only with an ethernet or xdp source");
  if (target) return {target->addresses, target->udp.interface, target->udp.offload};
  reject(
      "{}: `send` needs a udp, ethernet or xdp source to send to; try --set 'source={{type: udp, "
      "listen: 127.0.0.1:4096}}'",
      arguments.pipeline.file);
}

PlayOptions play_options(const SendArguments& arguments, const Config& config) {
  PlayOptions options = options_to_reach(config, arguments);
  if (!arguments.rate.empty()) options.rate = parse_option("--rate", arguments.rate, parse_rate);
  options.faults = {parse_option("--drop", arguments.drop, parse_probability),
                    parse_option("--reorder", arguments.reorder, parse_probability),
                    parse_option("--duplicate", arguments.duplicate, parse_probability),
                    parse_option("--seed", arguments.seed, parse_count)};
  options.faults.skip_first_packet = config.layout->counts_from_first();
  return options;
}

}  // namespace

Exit send(const SendArguments& arguments) {
  const std::atomic<bool>& stop = stop_on_signals();
  const Config config =
      Config::load_for_sender(arguments.pipeline.file, arguments.pipeline.changes);
  const PlayOptions options = play_options(arguments, config);
  PatternOptions pattern{.threads = arguments.threads};
  // One sending thread cannot keep a port busy that has several receiving ones.
  if (config.source->thread_count() > config.source->feed_count())
    pattern.window = window_of(config);
  // The relay waits for a feed that lags, but not for one of the addresses that share a feed.
  if (options.ports.size() > (config.source->spreads_at_random() ? 1 : config.source->feed_count()))
    pattern.max_lead = std::max(window_of(config), 2U) - 1;
  if (!arguments.frames.empty())
    pattern.frames = parse_option("--frames", arguments.frames, parse_count);
  const bool replay = !arguments.capture.empty();
  if (!replay && !config.pattern) reject("{}", config.why_no_pattern);
  const ReportFile report_file(arguments.report, {arguments.pipeline.file, arguments.capture});

  const Time start = now();
  const SendCounts counts = replay ? play_capture(arguments.capture, arguments.ports, options, stop)
                                   : play_pattern(*config.pattern, pattern, options, stop);
  const Duration elapsed = now() - start;

  std::string faults;
  if (counts.dropped + counts.reordered + counts.duplicated > 0) {
    faults =
        fmt::format(" Injected faults: {} dropped{}, {} reordered, {} duplicated.",
                    format_count(counts.dropped),
                    replay ? "" : fmt::format(" (from {} frames)", format_count(counts.frames_hit)),
                    format_count(counts.reordered), format_count(counts.duplicated));
  }
  const double gbit = gbit_per_second(counts.bytes, elapsed);
  if (options.rate && elapsed > 500ms && !stop &&
      gbit * 1e9 < 0.97 * options.rate->bits_per_second) {
    log::warn(
        "the sender could not reach --rate; give the source more ports and `send` more --threads");
  }
  print(fmt::format("Sent {}{} packets in {:.3g} s: {:.2f} Gbit/s.{}\n",
                    replay ? "" : format_count(counts.frames) + " frames as ",
                    format_count(counts.sent), in_seconds(elapsed), gbit, faults));
  report_file.write(
      nlohmann::ordered_json{{"frames", {{"sent", counts.frames}, {"hit", counts.frames_hit}}},
                             {"packets",
                              {{"sent", counts.sent},
                               {"dropped", counts.dropped},
                               {"reordered", counts.reordered},
                               {"duplicated", counts.duplicated}}},
                             {"seconds", in_seconds(elapsed)},
                             {"gbit_per_s", gbit}}
          .dump(2) +
      "\n");
  return Exit::done;
}

}  // namespace headrace::cli
