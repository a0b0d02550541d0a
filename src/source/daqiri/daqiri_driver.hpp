// The interface through which Headrace uses DAQIRI. A separately loaded module implements it, so
// that the program starts without DAQIRI or an NVIDIA driver, and so that DAQIRI's yaml-cpp and
// spdlog cannot clash with other copies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "source/packet/packet_queue.hpp"

namespace headrace {

class DaqiriDriver {
 public:
  /// The module's only symbol, a function that returns the driver. Raise its number whenever this
  /// interface changes.
  static constexpr const char* kEntry = "headrace_daqiri_driver_3";

  struct Region {
    MemoryKind memory;
    int affinity;
    std::size_t buffers;
    std::size_t buffer_bytes;
    bool huge_pages;
  };
  struct Queue {
    int id;
    std::vector<Region> segments;
    std::size_t batch;
    /// How long packets wait for their batch to fill. If unset, they wait for ever.
    std::optional<Duration> linger;
    /// The core on which a raw engine polls this queue without pause, if it does.
    std::optional<unsigned> core;
  };
  struct Interface {
    std::string name;
    std::string address;
    std::vector<Queue> queues;
    bool reorders;
    /// Whether the file asks for the NIC's stamps, which only the raw engines have.
    bool stamps;
    /// Only the socket engine uses the remaining members.
    std::string host;
    std::uint16_t port;
    std::size_t max_payload_bytes;
  };
  enum class Stream : std::uint8_t { frames, udp, other };
  enum class Engine : std::uint8_t { dpdk, ibverbs, other };
  struct Setup {
    Stream stream;
    Engine engine;
    std::vector<Interface> interfaces;
    /// The most bursts that all queues together may hold. The DPDK engine ends the process if it
    /// needs more.
    std::size_t max_bursts;
  };

  virtual ~DaqiriDriver() = default;

  /// When `read` or `start` fails, DAQIRI prints the cause on stderr.
  virtual std::optional<Setup> read(const std::string& file) = 0;
  virtual bool start(const std::string& file) = 0;
  /// The caller must have freed every burst.
  virtual void stop() = 0;
  virtual void log_only_errors() = 0;
  /// Has DAQIRI write its own counts to stderr, among them the NIC's drops.
  virtual void print_statistics() = 0;
  virtual int port_of(const std::string& interface) = 0;

  /// Appends the packets of a burst and returns the burst, or null if there is none. `status` is
  /// set to 0 unless DAQIRI has failed. With no `segments`, the packets are only counted. With
  /// `stamps`, a packet's `stamp` is by the NIC's clock, or 0 if it has none.
  virtual void* take(int port, int queue, std::size_t segments, bool stamps,
                     std::vector<QueuedPacket>& packets, int& status) = 0;
  virtual void free(void* burst) = 0;
};

/// Throws InputError if this build has no DAQIRI, or it cannot be loaded.
DaqiriDriver& daqiri_driver();

}  // namespace headrace
