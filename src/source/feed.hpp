#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/datagram.hpp"
#include "core/ledger.hpp"
#include "source/packet_ring.hpp"

namespace headrace {

struct Burst {
  static constexpr std::size_t kMaxDatagrams = 4096;

  std::vector<Datagram> datagrams;
  /// Everything that arrived before this time is in this burst or an earlier one.
  std::optional<Time> drained;
  /// Packets that the feed itself turned away or knows to be lost. The feed adds to them.
  PacketCounts dropped;
};

/// One thread's share of a source. Datagrams stay where they are until their mark in its ring is
/// given back.
class Feed {
 public:
  enum class Pace : std::uint8_t {
    live,      ///< Packets come whether or not there is room.
    blocking,  ///< It waits for room.
    recorded,  ///< It waits too, mixes ports, and its timestamps are the only clock.
  };

  static constexpr std::size_t kMinRingBytes = 16 * kMiB;

  Feed(MemoryKind memory, std::size_t ring_bytes) : ring_(memory, ring_bytes) {}
  virtual ~Feed() = default;

  /// Lets packets in. Buffers are ready before this.
  virtual void open() {}
  /// Whether the ring has room for a burst.
  virtual bool has_room() = 0;
  /// Waits some milliseconds at most. False at the end; the burst is still good.
  virtual bool read(Burst& burst) = 0;
  /// For a live feed without room: takes what has arrived and counts it as `no_buffer`.
  virtual bool shed(Burst& /*burst*/) { return true; }
  /// Ends the feed once what has already arrived is read. Any thread may call it.
  void stop() { stopping_ = true; }

  /// Any thread may ask.
  [[nodiscard]] virtual bool nearly_full() const { return ring_.used() > ring_.capacity() / 2; }
  [[nodiscard]] virtual Pace pace() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;
  /// What it has seen that would explain a run without frames.
  [[nodiscard]] virtual std::string silence_hint() const { return {}; }

  PacketRing& ring() { return ring_; }

 protected:
  [[nodiscard]] const std::atomic<bool>& stopping() const { return stopping_; }

 private:
  PacketRing ring_;
  std::atomic<bool> stopping_{false};
};

}  // namespace headrace
