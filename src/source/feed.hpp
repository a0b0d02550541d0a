#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/datagram.hpp"
#include "core/ledger.hpp"
#include "source/packet_ring.hpp"

namespace headrace {

/// What one call of `Feed::read` yields. The receive thread passes it in empty.
struct Burst {
  static constexpr std::size_t kMaxDatagrams = 4096;

  /// At most kMaxDatagrams, in the order of their arrival.
  std::vector<Datagram> datagrams;
  /// A promise that every packet which arrived before this time is in this burst or an earlier one.
  /// A live feed must set it whenever it finds its input empty, to a time taken before it looked.
  /// Otherwise the last frames before a pause never time out.
  std::optional<Time> drained;
  /// The packets that are not in `datagrams`. For each one that the feed took and discarded, it
  /// adds to `received` and to one of `filtered`, `malformed` and `no_buffer`. For each one that
  /// was lost before the feed could take it, it adds only to `lost_before_receive`.
  PacketCounts dropped;
};

/// How long a live feed waits for a packet. The waits are short at first, so that the assembler
/// soon learns that nothing follows a triggered frame.
inline Duration idle_wait(Time last_packet, Duration tick) {
  return std::min(std::max<Duration>(now() - last_packet, 2ms), tick);
}

/// The part of a source that one receive thread reads. That thread calls `has_room` and then
/// `read`, over and over. A feed must keep these rules.
///
/// - The ring. `read` reserves space in `ring()`, writes its packets there and commits the bytes
///   that it used. The engine frees that space once it has copied the payloads into their frames.
/// - Lifetime. The bytes of a Datagram must stay valid and unchanged until `ring().tail()` reaches
///   the value that `ring().head()` had when `read` returned. That holds by itself for bytes in the
///   ring. A feed that manages its own buffers, as QueueFeed and UdpFeed do, moves the head only
///   to get such marks, and must keep the buffers as long.
/// - Counts. Every packet is either in `Burst::datagrams` or counted in `Burst::dropped`.
/// - Time. A live feed sets `Burst::drained`, at least once in each `FeedContext::tick` while no
///   packets arrive.
/// - Stopping. Once `stopping()` is true, `read` and `shed` must soon return false, even if packets
///   keep arriving. A live feed first reads what had already arrived.
///
/// An exception from `read` or `shed` ends the run with that error.
class Feed {
 public:
  enum class Pace : std::uint8_t {
    live,      ///< Packets arrive whether or not the ring has space.
    blocking,  ///< The feed produces packets only when the ring has space.
    /// Like `blocking`, but one feed carries all ports, and the packets' timestamps are the only
    /// clock.
    recorded,
  };

  static constexpr std::size_t kMinRingBytes = 16 * kMiB;

  Feed(MemoryKind memory, std::size_t ring_bytes) : ring_(memory, ring_bytes) {}
  virtual ~Feed() = default;

  /// Starts receiving. The relay calls it once, after it has allocated all buffers and before it
  /// starts the receive thread. Throws InputError if the input cannot be opened.
  virtual void open() {}
  /// Whether the ring has space for the largest burst. `read` is called only after this has
  /// returned true, so the same reservation cannot fail there.
  virtual bool has_room() = 0;
  /// Fills in the burst, which may stay empty. A live feed waits for packets no longer than a tick.
  /// Returns false at the end of the feed; the burst of that last call is still used.
  virtual bool read(Burst& burst) = 0;
  /// Replaces `read` when a live feed has had no space for a few milliseconds. It discards what has
  /// arrived and counts it as `no_buffer`, so that the loss is not blamed on the kernel. It adds no
  /// datagrams, and returns false at the end, as `read` does.
  virtual bool shed(Burst& /*burst*/) { return true; }
  /// Asks the feed to end. Any thread may call it.
  void stop() { stopping_ = true; }

  /// Whether more than half of the feed's buffer space is in use. Any thread may call it.
  [[nodiscard]] virtual bool nearly_full() const { return ring_.used() > ring_.capacity() / 2; }
  [[nodiscard]] virtual Pace pace() const = 0;
  /// Whether a datagram's time is when it arrived, however late it was read. Such times never
  /// decrease, and none is before an earlier burst's `drained`. A gap between them is then a
  /// silence on the wire, unless the packets in it were dropped. Any thread may call it, even
  /// before `open`.
  [[nodiscard]] virtual bool knows_arrival_times() const { return false; }
  /// The name of the feed in reports and messages. Any thread may call it, and `pace` too.
  [[nodiscard]] virtual std::string name() const = 0;
  /// Describes anything that the feed has seen which would explain a run without frames.
  [[nodiscard]] virtual std::string silence_hint() const { return {}; }

  PacketRing& ring() { return ring_; }

 protected:
  [[nodiscard]] const std::atomic<bool>& stopping() const { return stopping_; }

 private:
  PacketRing ring_;
  std::atomic<bool> stopping_{false};
};

}  // namespace headrace
