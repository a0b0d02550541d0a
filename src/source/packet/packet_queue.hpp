// Packets in somebody else's buffers: the kernel's, or a NIC driver's.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "headrace/types.hpp"

namespace headrace {

struct QueuedPacket {
  /// The second is empty unless headers and data are split. Either may be device memory.
  std::array<Bytes, 2> segments;
  std::uint32_t wire_bytes = 0;  ///< 0 unless it was cut.
  /// Unless 0, its payload is a run of datagrams of this size, which the kernel has merged.
  std::uint16_t merged_size = 0;
  std::optional<std::uint16_t> stripped_vlan;

  [[nodiscard]] std::size_t size() const { return segments[0].size() + segments[1].size(); }
};

/// One thread uses it.
class PacketQueue {
 public:
  struct Traits {
    std::string name;
    /// Set where packets are the UDP payloads of this port, and not Ethernet frames.
    std::optional<std::uint16_t> payloads_of;
    std::array<MemoryKind, 2> memory{MemoryKind::host, MemoryKind::host};
    /// How many buffers it can lend.
    std::size_t buffers = 1;
    /// A loan with fewer bytes is copied and given back at once, since it wastes its buffer.
    std::size_t min_worth_holding = 0;
    /// The longest that a packet waits before it can be taken.
    Duration linger{};
    /// What to do if payloads cannot be read where they lie. Empty if nothing can be done.
    std::string fix_for_copies;
    std::string fix_for_silence;
  };
  /// The buffers go back when it is destroyed.
  struct Loan {
    std::shared_ptr<void> hold;
    std::size_t buffers = 0;
  };

  virtual ~PacketQueue() = default;

  [[nodiscard]] virtual const Traits& traits() const = 0;
  virtual void open() = 0;
  /// Appends packets, without waiting. The loan has no buffers if there are none.
  virtual Loan take(std::vector<QueuedPacket>& packets) = 0;
  /// May return before there is a packet.
  virtual void wait(Duration timeout) = 0;
  /// Since the last call: packets dropped for want of a buffer here, and before they came here.
  struct Drops {
    std::uint64_t full = 0;
    std::uint64_t earlier = 0;
  };
  virtual Drops new_drops() = 0;
};

}  // namespace headrace
