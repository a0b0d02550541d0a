// Sends a test pattern or a capture, as an instrument would.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/units.hpp"
#include "pattern/pattern_packets.hpp"
#include "tools/send/ethernet_sender.hpp"
#include "tools/send/faulty_wire.hpp"
#include "tools/send/udp_sender.hpp"

namespace headrace {

struct PlayOptions {
  std::vector<Address> ports;
  std::string interface;
  bool offload = true;
  /// If unset, the pattern is sent at 1 Gbit/s, and a capture with its recorded timing.
  std::optional<Rate> rate;
  Faults faults;
  /// If set, packets are sent as raw Ethernet frames instead of through UDP sockets.
  std::optional<EthernetSender::Route> raw;
  /// Sends each frame of the pattern at its exact time, as an instrument does, instead of in a
  /// burst with its neighbours. Each thread then spins, which keeps a core busy.
  bool pace_each_frame = false;

  [[nodiscard]] FaultyWire wire_to(std::size_t port) const {
    if (raw) return {std::make_unique<EthernetSender>(*raw, ports[port]), faults};
    return {std::make_unique<UdpSender>(ports[port], interface, offload), faults};
  }
};

struct PatternOptions {
  std::uint64_t frames = std::numeric_limits<std::uint64_t>::max();
  /// If 0, the number follows from the ports and the cores.
  unsigned threads = 0;
  /// `first_frame` and `epoch` let a call continue the stream of an earlier one.
  std::uint64_t first_frame = 0;
  std::uint64_t epoch = fresh_epoch();
  /// If set, there may be several threads for each port. They then stay within this many frames of
  /// each other, which must not exceed the receiver's window.
  std::optional<std::uint64_t> window;
  /// If set, no packet leaves more than this many frames ahead of another.
  std::optional<std::uint64_t> max_lead;
};

/// Spreads whole frames over the ports round-robin. If the layout's position depends on the port or
/// the group, each packet goes to the address that it needs. A layout that cannot be spread uses
/// only the first port.
SendCounts play_pattern(const PatternPackets& packets, const PatternOptions& pattern,
                        const PlayOptions& options, const std::atomic<bool>& stop);

/// Replays the packets that were captured on `recorded_ports` to `options.ports`, pairing them in
/// order. If the list is empty, it takes the ports with the same numbers, or else the busiest.
SendCounts play_capture(const std::filesystem::path& path,
                        std::vector<std::uint16_t> recorded_ports, const PlayOptions& options,
                        const std::atomic<bool>& stop);

/// Flushes the wires and sleeps until `due` or `stop`. It does nothing if `due` is less than
/// Pacer::kQuantum away.
void wait_until(Time due, std::span<FaultyWire> wires, const std::atomic<bool>& stop);

}  // namespace headrace
