// The interface to packets in buffers that the kernel or a NIC's driver owns.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "headrace/types.hpp"

namespace headrace {

struct QueuedPacket {
  /// The second segment is empty unless the NIC splits headers from data. Either may be in device
  /// memory.
  std::array<Bytes, 2> segments;
  std::uint32_t wire_bytes = 0;  ///< More than `size()` if the packet was truncated.
  /// If it is not 0, the kernel has merged several datagrams of this size into the payload.
  std::uint16_t merged_size = 0;
  std::optional<std::uint16_t> stripped_vlan;
  /// When it arrived, if the queue `has_stamps`.
  Duration stamp{};
  /// The rest of a packet that did not fit one buffer. These pieces continue the first segment, in
  /// the same kind of host memory, and the second segment is then empty. The list is valid until
  /// the next `take`.
  std::span<const Bytes> later_pieces;

  [[nodiscard]] std::size_t size() const {
    std::size_t bytes = segments[0].size() + segments[1].size();
    for (const Bytes piece : later_pieces) bytes += piece.size();
    return bytes;
  }
};

/// A receive queue that lends its buffers, so that packets can be read without a copy. QueueFeed
/// makes a Feed of it. Only one thread uses a queue and ends its loans.
class PacketQueue {
 public:
  struct Traits {
    std::string name;
    /// If set, the packets are UDP payloads for this port, not Ethernet frames.
    std::optional<std::uint16_t> payloads_of;
    /// The kind of memory of each segment.
    std::array<MemoryKind, 2> memory{MemoryKind::host, MemoryKind::host};
    /// The number of buffers that the queue can lend at once.
    std::size_t buffers = 1;
    /// A loan with fewer bytes than this is copied and returned at once, since holding it would
    /// waste its buffer.
    std::size_t min_worth_holding = 0;
    /// The longest that a packet waits before it can be taken.
    Duration linger{};
    bool has_stamps = false;
    /// Whether the stamps are readings of the steady clock, and not times of day since 1970.
    bool stamps_are_steady = false;
    /// Advice for the user if payloads have to be copied. It is empty if nothing can be done.
    std::string fix_for_copies;
    /// Advice for the user if no packet arrives.
    std::string fix_for_silence;
  };
  /// The buffers of one `take`. Destroying the loan returns them to the queue.
  struct Loan {
    std::shared_ptr<void> hold;
    std::size_t buffers = 0;
  };

  virtual ~PacketQueue() = default;

  [[nodiscard]] virtual const Traits& traits() const = 0;
  virtual void open() = 0;
  /// Appends the packets that are ready, without waiting. If there are none, the loan has no
  /// buffers.
  virtual Loan take(std::vector<QueuedPacket>& packets) = 0;
  /// Waits for a packet, but may return before there is one.
  virtual void wait(Duration timeout) = 0;
  /// The packets dropped because this queue was full, and those dropped before they reached it.
  struct Drops {
    std::uint64_t full = 0;
    std::uint64_t earlier = 0;
    /// Packets that reached the queue in a form that it cannot pass on.
    std::uint64_t unreadable = 0;
  };
  /// Returns the drops since the last call.
  virtual Drops new_drops() = 0;
  /// Replaces the last call of `new_drops`, for a queue that reads some counts only now and then.
  virtual Drops last_drops() { return new_drops(); }
};

}  // namespace headrace
