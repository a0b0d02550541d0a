#include "source/packet/queue_feed.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "compute/backend.hpp"
#include "core/log.hpp"
#include "core/polling.hpp"
#include "core/scattered_bytes.hpp"
#include "source/source.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxCopiedBytes = 4 * kMiB;
constexpr std::size_t kLongestPacket = 65 * kKiB;
// This covers Ethernet with two tags, UDP, and IPv4 with all options or IPv6 with a few.
constexpr std::size_t kLongestHeaders = 128;
constexpr std::size_t kMaxMerged = 1024;

/// Calls `visit` with each contiguous part of a range of a packet, and the index of its memory in
/// the queue's traits.
template <typename Visit>
void for_each_part(const QueuedPacket& packet, std::size_t from, std::size_t to, Visit visit) {
  std::size_t start = 0;
  const auto clip = [&](Bytes piece, std::size_t memory) {
    const std::size_t begin = std::max(from, start);
    const std::size_t end = std::min(to, start + piece.size());
    if (begin < end) visit(piece.subspan(begin - start, end - begin), memory);
    start += piece.size();
  };
  clip(packet.segments[0], 0);
  clip(packet.segments[1], 1);
  for (const Bytes piece : packet.later_pieces) clip(piece, 0);
}

}  // namespace

QueueFeed::QueueFeed(std::unique_ptr<PacketQueue> queue, Options options)
    : Feed(options.memory, options.ring_bytes),
      queue_(std::move(queue)),
      traits_(queue_->traits()),
      options_(std::move(options)),
      selector_(options_.filter, traits_.name, ", so it counts as malformed"),
      clock_(read_clocks()),
      head_bytes_(kLongestHeaders + options_.max_bytes_read) {}

ArrivalClock::Reading QueueFeed::read_clocks() const {
  if (!traits_.stamps_are_steady) return ArrivalClock::read_clocks();
  return {now(), std::chrono::steady_clock::now().time_since_epoch(), now()};
}

bool QueueFeed::has_room() {
  for (; !held_.empty() && held_.front().ring_mark <= ring().tail(); held_.pop_front())
    held_buffers_ -= held_.front().loan.buffers;
  return held_buffers_ < traits_.buffers && ring().reserve(kMaxCopiedBytes) != nullptr;
}

bool QueueFeed::nearly_full() const {
  return Feed::nearly_full() || held_buffers_ > traits_.buffers / 2;
}

bool QueueFeed::take(Burst& burst, bool shedding) {
  const Time before = now();
  if (next_ == packets_.size()) {
    packets_.clear();
    next_ = 0;
    loan_ = queue_->take(packets_);
    std::size_t bytes = 0;
    for (const QueuedPacket& packet : packets_) bytes += packet.size();
    copies_loan_ = bytes < traits_.min_worth_holding;
  }
  clock_.look(read_clocks());
  if (loan_.buffers == 0 && !shedding) {
    burst.drained = before - traits_.linger;
    clock_.drained(*burst.drained);
  }
  was_backed_up_ |= shedding || nearly_full();
  if (drop_check_.due(before)) {
    count_drops(queue_->new_drops(), burst.dropped);
    selector_.give_up_before(before - Defragmenter::kTimeout);
  }
  return loan_.buffers > 0;
}

void QueueFeed::count_drops(const PacketQueue::Drops& drops, PacketCounts& counts) {
  const auto [full, earlier, unreadable] = drops;
  // If the queue filled up because the relay held its buffers, the loss is the relay's own.
  const std::uint64_t own = std::exchange(was_backed_up_, false) ? full : 0;
  counts.lost_before_receive += earlier + full - own;
  counts.received += own + unreadable;
  counts.no_buffer += own;
  counts.malformed += unreadable;
}

void QueueFeed::end_loan(bool in_use) {
  PacketQueue::Loan loan = std::exchange(loan_, {});
  if (!in_use) return;
  held_buffers_ += loan.buffers;
  held_.push_back({ring().head(), std::move(loan)});
}

bool QueueFeed::read(Burst& burst) {
  const bool took = take(burst, false);
  if (took) {
    copy_area_ = ring().reserve(kMaxCopiedBytes);
    copied_bytes_ = 0;
    unpack(burst);
    // The head must move even if nothing was copied, so that this burst has a mark of its own.
    ring().commit(std::max<std::size_t>(copied_bytes_, 64));
    if (next_ == packets_.size()) end_loan(!copies_loan_);
  }
  return wait_if_idle(took, burst);
}

bool QueueFeed::shed(Burst& burst) {
  const bool in_use = next_ < packets_.size();
  const bool took = take(burst, true);
  for (; next_ < packets_.size(); ++next_) {
    const QueuedPacket& packet = packets_[next_];
    const std::size_t datagrams =
        packet.merged_size == 0
            ? 1
            : divide_up<std::size_t>(headers_of(packet, packet.segments[0]).size,
                                     packet.merged_size);
    burst.dropped.received += datagrams;
    burst.dropped.no_buffer += datagrams;
  }
  end_loan(in_use);
  return wait_if_idle(took, burst);
}

void QueueFeed::unpack(Burst& burst) {
  heads_.clear();
  for (std::size_t i = next_; i < packets_.size() && heads_.size() < Burst::kMaxDatagrams / 2 &&
                              copied_bytes_ < kMaxCopiedBytes / 4;
       ++i) {
    heads_.push_back(head_of(packets_[i]));
  }
  gather();
  for (const Bytes head : heads_) {
    if (copied_bytes_ + 2 * kLongestPacket > kMaxCopiedBytes ||
        burst.datagrams.size() + kMaxMerged > Burst::kMaxDatagrams) {
      break;
    }
    const QueuedPacket& packet = packets_[next_++];
    const Time time = traits_.has_stamps ? clock_.convert(packet.stamp) : clock_.unstamped();
    add_datagrams(packet, head, time, burst);
  }
  gather();
}

Dissected QueueFeed::headers_of(const QueuedPacket& packet, Bytes head) const {
  if (traits_.payloads_of) {
    return {.kind = Dissected::Kind::datagram,
            .port = *traits_.payloads_of,
            .size = static_cast<std::uint32_t>(packet.size())};
  }
  Dissected found = dissect(link_type::ethernet, head);
  if (packet.stripped_vlan) {
    found.vlans = {*packet.stripped_vlan, found.vlans[0], found.vlans[1]};
    found.tags =
        static_cast<std::uint8_t>(std::min<std::size_t>(found.tags + 1U, found.vlans.size()));
  }
  return found;
}

Bytes QueueFeed::head_of(const QueuedPacket& packet) {
  const Bytes first = packet.segments[0];
  if (traits_.memory[0] != MemoryKind::device) {
    if (packet.segments[1].empty() && packet.later_pieces.empty()) return first;
    const Dissected found = headers_of(packet, first);
    const std::size_t at = options_.filter.ether_type ? found.network_at : found.at;
    if (at > 0 && at + options_.max_bytes_read <= first.size()) return first;
  }
  return copy_to_ring(packet, 0, std::min(packet.size(), head_bytes_));
}

void QueueFeed::add_datagrams(const QueuedPacket& packet, Bytes head, Time time, Burst& burst) {
  Dissected found = headers_of(packet, head);
  if (found.kind == Dissected::Kind::ip_fragment && head.size() < found.at + found.size) {
    head = copy_to_ring(packet, 0, std::min<std::size_t>(packet.size(), found.at + found.size));
    gather();
    found = headers_of(packet, head);
  }
  const auto payload = selector_.select(
      {head, static_cast<std::uint32_t>(packet.size()), packet.wire_bytes, time}, found);
  if (!payload) return;
  const std::size_t at = payload->found.at;
  const std::size_t size = payload->found.size;
  const Flow flow = payload->found.flow();
  if (!payload->reassembled.empty()) {
    std::byte* const copy = allocate(size);
    std::ranges::copy(payload->reassembled.subspan(at, size), copy);
    burst.datagrams.emplace_back(Bytes(copy, size), time, flow);
    return;
  }

  const auto lent = copies_loan_ ? std::nullopt : in_place(packet, head, at, size);
  Datagram datagram = lent ? *lent : Datagram(copy_to_ring(packet, at, at + size), {}, {});
  datagram.time = time;
  datagram.flow = flow;
  const std::size_t each = packet.merged_size;
  if (each == 0 || size <= each || size > each * kMaxMerged) {
    burst.datagrams.push_back(datagram);
    return;
  }
  for (std::size_t done = 0; done < size; done += each) {
    burst.datagrams.emplace_back(datagram.head.subspan(done, std::min(each, size - done)), time,
                                 flow, datagram.residence);
  }
}

std::optional<Datagram> QueueFeed::in_place(const QueuedPacket& packet, Bytes head, std::size_t at,
                                            std::size_t size) {
  const std::size_t split = packet.segments[0].size();
  const bool scattered = at + size > split && !packet.later_pieces.empty();
  const std::size_t last = at + size > split && !scattered ? 1 : 0;
  const std::size_t body_at = last == 1 && split > at ? split - at : 0;
  const MemoryKind memory = traits_.memory[last];
  const bool reachable = memory == MemoryKind::pinned ||
                         (memory == MemoryKind::host) == (options_.memory == MemoryKind::host);
  if (!reachable || body_at > options_.earliest_payload) {
    warn_of_copies(reachable ? Obstacle::split_in_payload : Obstacle::unreachable);
    return std::nullopt;
  }
  Datagram datagram(head.subspan(std::min(at, head.size())), {}, {},
                    memory == MemoryKind::device ? Residence::device : Residence::external);
  datagram.head = datagram.head.first(std::min(datagram.head.size(), size));
  datagram.body_at = static_cast<std::uint16_t>(body_at);
  datagram.size = static_cast<std::uint32_t>(size);
  if (!scattered) {
    datagram.body = packet.segments[last].data() + (at + body_at - last * split);
  } else if (datagram.head.size() == size) {
    // The layout reads so far that all of the datagram has been copied with its headers.
    datagram.residence = Residence::ring;
  } else {
    datagram.residence = Residence::scattered;
    datagram.body = scatter(packet, at, at + size);
    if (datagram.body == nullptr) return std::nullopt;
  }
  return datagram;
}

const std::byte* QueueFeed::scatter(const QueuedPacket& packet, std::size_t from, std::size_t to) {
  auto* const table = new (allocate(sizeof(ScatteredBytes))) ScatteredBytes;
  bool fits = true;
  for_each_part(packet, from, to,
                [&](Bytes part, std::size_t) { fits = fits && table->add(part); });
  if (fits) return table->handle();
  warn_of_copies(Obstacle::too_long);
  return nullptr;
}

std::byte* QueueFeed::allocate(std::size_t bytes) {
  return copy_area_ +
         std::exchange(copied_bytes_, copied_bytes_ + round_up<std::size_t>(bytes, 64));
}

Bytes QueueFeed::copy_to_ring(const QueuedPacket& packet, std::size_t from, std::size_t to) {
  std::byte* const copy = allocate(to - from);
  std::byte* next = copy;
  for_each_part(packet, from, to, [&](Bytes part, std::size_t memory) {
    if (traits_.memory[memory] == MemoryKind::device) {
      from_device_.push_back({part.data(), next, static_cast<std::uint32_t>(part.size())});
    } else {
      std::memcpy(next, part.data(), part.size());
    }
    next += part.size();
  });
  return {copy, to - from};
}

void QueueFeed::gather() {
  if (!from_device_.empty()) options_.gather(from_device_);
  from_device_.clear();
}

void QueueFeed::warn_of_copies(Obstacle obstacle) {
  if (std::exchange(warned_of_copies_, true)) return;
  if (obstacle == Obstacle::too_long) {
    log::warn(
        "on {}, datagrams have {} bytes or more, or over {} pieces, so the CPU copies each; send "
        "shorter ones",
        name(), ScatteredBytes::kMaxBytes, ScatteredBytes::kMaxPieces);
  } else if (obstacle == Obstacle::split_in_payload) {
    log::warn(
        "on {}, headers and data are split inside the payload, so each is copied once more; make "
        "the first buffer end at most {} bytes into the datagram (42 bytes into a plain frame is "
        "0)",
        name(), options_.earliest_payload);
  } else if (!traits_.fix_for_copies.empty()) {
    log::warn("the GPU cannot read the buffers of {}, so the CPU copies each payload; {}", name(),
              traits_.fix_for_copies);
  }
}

bool QueueFeed::wait_if_idle(bool took, Burst& burst) {
  if (stopping()) {
    if (!stopped_) stopped_ = now();
    // The deadline is needed because the queue may never be empty under constant traffic.
    const bool over = now() - *stopped_ > (took ? 500ms : 0ms) + traits_.linger;
    if (over && next_ == packets_.size()) {
      count_drops(queue_->last_drops(), burst.dropped);
      selector_.give_up_before(Time::max());
      burst.dropped += selector_.take_counts();
      return false;
    }
  }
  burst.dropped += selector_.take_counts();
  if (took) {
    last_packet_ = now();
  } else if (held_.empty() && !stopping() && !thread_polls()) {
    queue_->wait(idle_wait(last_packet_, options_.tick));
  } else {
    // The queue's own wait would not notice that the engine has freed buffers.
    pause_for(100us);
  }
  return true;
}

std::string QueueFeed::silence_hint() const {
  if (!selector_.ports().empty()) return selector_.silence_hint();
  return fmt::format("no whole datagram of the stream arrived on {}; {}", name(),
                     traits_.fix_for_silence);
}

std::unique_ptr<Feed> make_queue_feed(std::unique_ptr<PacketQueue> queue,
                                      const PacketFilter& filter, const FeedContext& context) {
  QueueFeed::Options options{filter,
                             context.layout.max_bytes_read(),
                             context.layout.earliest_payload(),
                             context.tick,
                             context.memory,
                             context.ring_bytes};
  if (context.gpu && std::ranges::count(queue->traits().memory, MemoryKind::device) > 0)
    options.gather = make_cuda_gather(*context.gpu);
  return std::make_unique<QueueFeed>(std::move(queue), std::move(options));
}

}  // namespace headrace
