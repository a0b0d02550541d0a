#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "memory/gather.hpp"
#include "source/feed.hpp"
#include "source/packet/packet_queue.hpp"
#include "source/packet/packet_selector.hpp"

namespace headrace {

struct FeedContext;

/// Reads a queue's packets where they lie, and keeps its buffers until their payloads are placed.
/// The ring takes only what cannot be used so: headers from the GPU, joined pieces, payloads
/// that the back end cannot reach, and the few packets of a nearly empty buffer.
class QueueFeed final : public Feed {
 public:
  struct Options {
    PacketFilter filter;
    /// The layout reads no further into a datagram, and no payload starts earlier.
    std::uint32_t max_bytes_read = 0;
    std::uint32_t earliest_payload = 0;
    /// How often a quiet queue reports that time has passed.
    Duration tick = 10ms;
    /// `pinned` where a GPU places the payloads.
    MemoryKind memory = MemoryKind::host;
    std::size_t ring_bytes = kMinRingBytes;
    /// Needed for packets in device memory.
    Gather gather;
  };

  QueueFeed(std::unique_ptr<PacketQueue> queue, Options options);

  void open() override { queue_->open(); }
  bool has_room() override;
  bool read(Burst& burst) override;
  bool shed(Burst& burst) override;

  [[nodiscard]] bool nearly_full() const override;
  [[nodiscard]] Pace pace() const override { return Pace::live; }
  [[nodiscard]] std::string name() const override { return traits_.name; }
  [[nodiscard]] std::string silence_hint() const override;

 private:
  struct Held {
    std::uint64_t ring_mark;
    PacketQueue::Loan loan;
  };

  bool take(Burst& burst, bool shedding);
  void count_drops(PacketCounts& counts);
  /// Its buffers go back at once, or with the ring's mark if datagrams point into them.
  void end_loan(bool in_use);
  void unpack(Burst& burst);
  [[nodiscard]] Dissected headers_of(const QueuedPacket& packet, Bytes head) const;
  /// The start of a packet, as far as the CPU has to read it.
  Bytes head_of(const QueuedPacket& packet);
  void add_datagrams(const QueuedPacket& packet, Bytes head, Time time, Burst& burst);
  /// Copies a stretch of a packet into the ring. What is device memory arrives with `gather`.
  Bytes copy_to_ring(const QueuedPacket& packet, std::size_t from, std::size_t to);
  std::byte* allocate(std::size_t bytes);
  void gather();
  void warn_of_copies(bool split_in_payload);
  bool wait_if_idle(bool took, Burst& burst);

  std::unique_ptr<PacketQueue> queue_;
  const PacketQueue::Traits& traits_;
  Options options_;
  PacketSelector selector_;
  std::size_t head_bytes_;
  std::vector<QueuedPacket> packets_;
  std::size_t next_ = 0;
  PacketQueue::Loan loan_;  // Of `packets_`.
  bool copies_loan_ = false;
  std::deque<Held> held_;
  std::atomic<std::size_t> held_buffers_{0};
  std::vector<Bytes> heads_;
  std::vector<Copy> from_device_;
  std::byte* copy_area_ = nullptr;
  std::size_t copied_bytes_ = 0;
  bool warned_of_copies_ = false;
  bool was_backed_up_ = false;  // Since drops were last counted.
  Ticker drop_check_{10ms};
  std::optional<Time> stopped_;
};

/// The feed for one queue of a source. It reads the packets that `filter` selects.
std::unique_ptr<Feed> make_queue_feed(std::unique_ptr<PacketQueue> queue,
                                      const PacketFilter& filter, const FeedContext& context);

}  // namespace headrace
