#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/clock.hpp"
#include "tools/send/sender.hpp"

namespace headrace {

/// The probability that a packet suffers each fault.
struct Faults {
  double drop = 0;
  double reorder = 0;
  double duplicate = 0;
  std::uint64_t seed = 1;
  /// Exempts the first packet. Some layouts start their frames at the first packet received, so a
  /// fault there would shift every frame.
  bool skip_first_packet = false;

  /// Which packets a fault hits depends on the seed and the packet's number alone, not on threads
  /// or timing.
  [[nodiscard]] bool drops(std::uint64_t packet) const { return hits(drop, 0, packet); }
  [[nodiscard]] bool delays(std::uint64_t packet) const { return hits(reorder, 1, packet); }
  [[nodiscard]] bool duplicates(std::uint64_t packet) const { return hits(duplicate, 2, packet); }

 private:
  [[nodiscard]] bool hits(double chance, std::uint64_t fault, std::uint64_t packet) const;
};

struct SendCounts {
  std::uint64_t frames = 0;
  std::uint64_t frames_hit = 0;  ///< Frames from which a packet was dropped.
  std::uint64_t bytes = 0;       ///< Payload bytes, including dropped packets.
  std::uint64_t sent = 0;
  std::uint64_t dropped = 0;
  std::uint64_t reordered = 0;
  std::uint64_t duplicated = 0;
  /// When the test pattern began and ended. This excludes opening and closing the sockets, which
  /// can be slow.
  Time began;
  Time ended;

  SendCounts& operator+=(const SendCounts& other);
};

/// Wraps a sender to drop, duplicate and reorder packets. A reordered packet is held back until one
/// to three later packets have been sent, and only one is held at a time.
class FaultyWire {
 public:
  FaultyWire(std::unique_ptr<Sender> sender, const Faults& faults)
      : sender_(std::move(sender)), faults_(faults) {}

  void send(const Outgoing& datagram, std::uint64_t number, SendCounts& counts);
  /// Sends a copy of a datagram that is no part of a frame, and so suffers no fault.
  void send_intact(Bytes datagram, SendCounts& counts) {
    ++counts.sent;
    sender_->send({datagram, {}, 0});
  }
  void flush() { sender_->flush(); }
  /// Sends the packet that is held back, if any, and flushes.
  void finish();

 private:
  std::unique_ptr<Sender> sender_;
  Faults faults_;
  std::vector<std::byte> delayed_;
  unsigned packets_until_release_ = 0;
};

}  // namespace headrace
