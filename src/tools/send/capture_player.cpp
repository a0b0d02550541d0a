#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "source/capture/capture_datagrams.hpp"
#include "tools/send/pacer.hpp"
#include "tools/send/player.hpp"

namespace headrace {
namespace {

/// Chooses which of the capture's ports to replay: those that the source listens on, or else the
/// busiest. A capture usually holds other traffic too, which would corrupt frames.
std::vector<std::uint16_t> choose_ports(const std::filesystem::path& path,
                                        const std::vector<Address>& listeners) {
  if (is_pipe(path)) reject("a pipe can be read only once, so name its stream's ports with --port");
  CaptureDatagrams capture(path, {}, nullptr);
  while (capture.step()) continue;
  const auto& counts = capture.selector().ports();
  if (counts.empty()) reject("{}", capture.silence_hint());

  std::vector<std::uint16_t> ports;
  ports.reserve(listeners.size());
  for (const Address& listener : listeners) ports.push_back(listener.port());
  if (std::ranges::any_of(ports, [&](std::uint16_t port) { return counts.contains(port); }))
    return ports;

  ports.clear();
  for (const auto& [port, count] : counts) ports.push_back(port);
  if (ports.size() > listeners.size()) {
    std::ranges::stable_sort(ports, std::greater<>(),
                             [&](std::uint16_t port) { return counts.at(port); });
    ports.resize(listeners.size());
    std::ranges::sort(ports);
    log::info("the capture has {} ports; replaying the busiest: {} (choose others with --port)",
              counts.size(), fmt::join(ports, ", "));
  }
  return ports;
}

}  // namespace

SendCounts play_capture(const std::filesystem::path& path,
                        std::vector<std::uint16_t> recorded_ports, const PlayOptions& options,
                        const std::atomic<bool>& stop) {
  const auto ether_type = options.raw ? options.raw->filter.ether_type : std::nullopt;
  if (ether_type) recorded_ports = {0};
  if (recorded_ports.empty()) recorded_ports = choose_ports(path, options.ports);
  std::vector<FaultyWire> wires;
  wires.reserve(options.ports.size());
  for (std::size_t port = 0; port < options.ports.size(); ++port)
    wires.push_back(options.wire_to(port));

  CaptureDatagrams capture(path, {.ports = recorded_ports, .ether_type = ether_type}, &stop);
  SendCounts counts;
  Time due = now();
  Pacer pacer(options.rate.value_or(Rate{}), due);
  std::optional<Time> previous;
  for (std::uint64_t number = 0; !stop && capture.step();) {
    const auto& datagram = capture.datagram();
    if (!datagram) continue;
    due = options.rate ? pacer.due(datagram->size, now())
                       : due + std::max(datagram->time - previous.value_or(datagram->time),
                                        Duration::zero());
    previous = datagram->time;
    wait_until(due, wires, stop);
    const auto port = static_cast<std::size_t>(
        std::ranges::find(recorded_ports, datagram->flow.port) - recorded_ports.begin());
    wires[port % wires.size()].send({datagram->head, {}, 0}, number++, counts);
    counts.bytes += datagram->size;
    if (capture.file().would_block()) {
      for (FaultyWire& wire : wires) wire.flush();
    }
  }
  for (FaultyWire& wire : wires) wire.finish();
  if (const std::string why = capture.silence_hint(); !why.empty() && !stop) reject("{}", why);
  return counts;
}

}  // namespace headrace
