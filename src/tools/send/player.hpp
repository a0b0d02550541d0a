// Playing the instrument.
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
  /// Unset: 1 Gbit/s for the pattern, and a capture's own timing.
  std::optional<Rate> rate;
  Faults faults;
  /// With it, they go as raw frames.
  std::optional<EthernetSender::Route> raw;
  /// Each frame of the pattern leaves at its own time, as an instrument's does, and not in a burst
  /// with its neighbours. It keeps a core busy for each thread.
  bool pace_each_frame = false;

  [[nodiscard]] FaultyWire wire_to(std::size_t port) const {
    if (raw) return {std::make_unique<EthernetSender>(*raw, ports[port].port()), faults};
    return {std::make_unique<UdpSender>(ports[port], interface, offload), faults};
  }
};

struct PatternOptions {
  std::uint64_t frames = std::numeric_limits<std::uint64_t>::max();
  /// 0 chooses by the ports and the cores.
  unsigned threads = 0;
  /// These two let it go on where an earlier call stopped.
  std::uint64_t first_frame = 0;
  std::uint64_t epoch = fresh_epoch();
};

/// Deals frames over the ports, unless the layout places bytes by port.
SendCounts play_pattern(const PatternPackets& packets, const PatternOptions& pattern,
                        const PlayOptions& options, const std::atomic<bool>& stop);

/// `recorded_ports` are the capture's ports that stand for `options.ports`, in order. If empty,
/// they are the ports with the same numbers, or else the busiest.
SendCounts play_capture(const std::filesystem::path& path,
                        std::vector<std::uint16_t> recorded_ports, const PlayOptions& options,
                        const std::atomic<bool>& stop);

/// Flushes the wires and sleeps, if `due` is far enough off. It returns early for `stop`.
void wait_until(Time due, std::span<FaultyWire> wires, const std::atomic<bool>& stop);

}  // namespace headrace
