#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/clock.hpp"
#include "tools/send/sender.hpp"

namespace headrace {

/// The chance of each fault, for each packet.
struct Faults {
  double drop = 0;
  double reorder = 0;
  double duplicate = 0;
  std::uint64_t seed = 1;
  /// For streams whose frames start at the first packet seen, and would all be shifted.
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
  std::uint64_t frames_hit = 0;  ///< Those of which a packet was dropped.
  std::uint64_t bytes = 0;       ///< Of payload, dropped packets' included.
  std::uint64_t sent = 0;
  std::uint64_t dropped = 0;
  std::uint64_t reordered = 0;
  std::uint64_t duplicated = 0;
  /// Of the pattern, without the opening and closing of sockets, which can be slow.
  Time began;
  Time ended;

  SendCounts& operator+=(const SendCounts& other);
};

/// A sender that drops, repeats and delays packets. A delayed one is overtaken by one to three.
class FaultyWire {
 public:
  FaultyWire(std::unique_ptr<Sender> sender, const Faults& faults)
      : sender_(std::move(sender)), faults_(faults) {}

  void send(const Outgoing& datagram, std::uint64_t number, SendCounts& counts);
  void flush() { sender_->flush(); }
  /// Sends a packet that is still delayed, too.
  void finish();

 private:
  std::unique_ptr<Sender> sender_;
  Faults faults_;
  std::vector<std::byte> delayed_;
  unsigned packets_until_release_ = 0;
};

}  // namespace headrace
