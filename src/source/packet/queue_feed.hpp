#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "memory/gather.hpp"
#include "source/arrival_clock.hpp"
#include "source/feed.hpp"
#include "source/packet/packet_queue.hpp"
#include "source/packet/packet_selector.hpp"

namespace headrace {

struct FeedContext;

/// A zero-copy feed: its datagrams point into the buffers of a PacketQueue.
///
/// A loan of buffers is tagged with the ring's mark after the last burst that uses it, and returns
/// to the queue only when the engine has freed the ring up to that mark. So no buffer is reused
/// before its payloads have been placed. When the feed holds as many buffers as the queue can lend,
/// `has_room` is false.
///
/// The ring holds only what cannot be used in place: headers that are split or in device memory,
/// reassembled datagrams, payloads that the back end cannot read or that are split between two
/// segments, and the few packets of a nearly empty buffer. A datagram in several of the queue's
/// buffers stays there, and the ring holds only the table of its pieces.
class QueueFeed final : public Feed {
 public:
  struct Options {
    PacketFilter filter;
    /// The layout reads no further into a datagram, and no payload starts earlier.
    std::uint32_t max_bytes_read = 0;
    std::uint32_t earliest_payload = 0;
    /// How often a quiet queue reports that time has passed.
    Duration tick = 10ms;
    /// The ring's memory, which must be `pinned` if a GPU places the payloads.
    MemoryKind memory = MemoryKind::host;
    std::size_t ring_bytes = kMinRingBytes;
    /// Copies from device memory. Only a queue with such memory needs it.
    Gather gather;
  };

  QueueFeed(std::unique_ptr<PacketQueue> queue, Options options);

  void open() override { queue_->open(); }
  bool has_room() override;
  bool read(Burst& burst) override;
  bool shed(Burst& burst) override;

  [[nodiscard]] bool nearly_full() const override;
  [[nodiscard]] Pace pace() const override { return Pace::live; }
  [[nodiscard]] bool knows_arrival_times() const override { return traits_.has_stamps; }
  [[nodiscard]] std::string name() const override { return traits_.name; }
  [[nodiscard]] std::string silence_hint() const override;

 private:
  struct Held {
    std::uint64_t ring_mark;
    PacketQueue::Loan loan;
  };

  /// Takes a new loan if the current one has been read. Returns whether there is a loan.
  bool take(Burst& burst, bool shedding);
  void count_drops(const PacketQueue::Drops& drops, PacketCounts& counts);
  [[nodiscard]] ArrivalClock::Reading read_clocks() const;
  /// Returns the current loan to the queue. If datagrams point into it (`in_use`), it is held until
  /// the ring has been freed up to the present head.
  void end_loan(bool in_use);
  void unpack(Burst& burst);
  [[nodiscard]] Dissected headers_of(const QueuedPacket& packet, Bytes head) const;
  /// Returns as much of the packet's start as the CPU must read, copied into the ring if necessary.
  Bytes head_of(const QueuedPacket& packet);
  void add_datagrams(const QueuedPacket& packet, Bytes head, Time time, Burst& burst);
  /// Makes a datagram that points into the packet's buffers, unless the back end could not read it
  /// there. `at` and `size` are its range of the packet.
  std::optional<Datagram> in_place(const QueuedPacket& packet, Bytes head, std::size_t at,
                                   std::size_t size);
  /// Returns the handle of a new table for a range of a packet, or null if no table can hold it.
  const std::byte* scatter(const QueuedPacket& packet, std::size_t from, std::size_t to);
  /// Copies a range of a packet into the ring. Bytes from device memory arrive only with the next
  /// `gather`.
  Bytes copy_to_ring(const QueuedPacket& packet, std::size_t from, std::size_t to);
  /// Takes space from the part of the ring that this burst has reserved.
  std::byte* allocate(std::size_t bytes);
  void gather();
  enum class Obstacle : std::uint8_t { unreachable, split_in_payload, too_long };
  void warn_of_copies(Obstacle obstacle);
  /// Returns false when the feed has ended.
  bool wait_if_idle(bool took, Burst& burst);

  std::unique_ptr<PacketQueue> queue_;
  const PacketQueue::Traits& traits_;
  Options options_;
  PacketSelector selector_;
  ArrivalClock clock_;
  std::size_t head_bytes_;
  std::vector<QueuedPacket> packets_;
  std::size_t next_ = 0;
  PacketQueue::Loan loan_;  // It holds the buffers of `packets_`.
  bool copies_loan_ = false;
  std::deque<Held> held_;
  std::atomic<std::size_t> held_buffers_{0};
  std::vector<Bytes> heads_;
  std::vector<Copy> from_device_;
  std::byte* copy_area_ = nullptr;
  std::size_t copied_bytes_ = 0;
  bool warned_of_copies_ = false;
  // Whether the feed was nearly full at some time since drops were last counted.
  bool was_backed_up_ = false;
  Time last_packet_;
  Ticker drop_check_{10ms};
  std::optional<Time> stopped_;
};

/// Makes the feed for one queue of a source. It reads the packets that `filter` selects.
std::unique_ptr<Feed> make_queue_feed(std::unique_ptr<PacketQueue> queue,
                                      const PacketFilter& filter, const FeedContext& context);

}  // namespace headrace
