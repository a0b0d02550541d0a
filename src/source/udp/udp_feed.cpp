#include "source/udp/udp_feed.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

// Helpers go on reading for this long after a backlog. Waking them is slow, and they can cover for
// the lane's thread if it loses its core.
constexpr Duration kHelpTime = 20ms;
// A backlog is passed on in bursts, which wakes the engine less often. Larger bursts would keep
// more blocks in use, and the kernel copies more slowly into those that have left the cache.
constexpr std::size_t kReadsPerBurst = 32;
constexpr std::size_t kBurstBytes = 2 * BlockStack::kBlockBytes;
// After a stop, the feed reads for at most this long, as the socket may never be empty.
constexpr Duration kMaxDrainTime = 500ms;

using Traffic = SocketWait::Traffic;

Traffic traffic_of(const UdpReader::Found& found) {
  if (!found.drained || found.messages >= UdpReader::kMessages / 4) return Traffic::heavy;
  return found.messages > 0 ? Traffic::light : Traffic::idle;
}

}  // namespace

UdpFeed::UdpFeed(std::vector<Address> addresses, Options options)
    : Feed(options.memory, options.threads * options.ring_bytes),
      addresses_(std::move(addresses)),
      options_(std::move(options)),
      filter_(options_.udp.from),
      order_(options_.threads),
      doorbells_(options_.threads - 1) {
  if (options_.threads == 1) return;
  if (!stamping_.works()) {
    reject(
        "this kernel gives no times of arrival, which threads that share an address need to keep "
        "its packets in order; remove source.threads");
  }
  // Without UDP_GRO, the kernel would split a merged message into datagrams with equal stamps.
  options_.udp.offload = true;
}

void UdpFeed::open() {
  if (!interface_.empty()) watch_.emplace(interface_, reports_interface_);
  socket_ = std::make_unique<UdpSocket>(addresses_, options_.udp);
  for (Address& address : addresses_) address = address.with_port(socket_->address().port());
  if (options_.udp.nic_stamps) nic_clock_.emplace(name());
  stamping_.release();
  socket_->note_interface(interface_);
  place_ = options_.wait->add(socket_->fd());
  for (std::size_t thread = 0; thread < options_.threads; ++thread) {
    readers_.emplace_back(
        *socket_, filter_,
        std::span(ring().data() + thread * options_.ring_bytes, options_.ring_bytes));
  }
  for (std::size_t thread = 1; thread < options_.threads; ++thread)
    helpers_.emplace_back("hr-read", [this, thread] { help(thread); });
}

std::string UdpFeed::name() const {
  return fmt::to_string(fmt::join(range_texts(addresses_), ","));
}

bool UdpFeed::has_room() {
  const bool room = readers_[0].has_room(ring().tail());
  nearly_full_.store(readers_[0].blocks().nearly_full(), std::memory_order_relaxed);
  // Messages that wait for their turn free their memory only by being passed on.
  return room || !order_.empty();
}

bool UdpFeed::read_socket(std::size_t thread) {
  UdpReader& reader = readers_[thread];
  if (!reader.has_room(ring().tail()) || !order_.begin_read(thread)) return false;
  reader.blocks().keep_until(order_.end_read(thread, reader.read()));
  return true;
}

bool UdpFeed::read_burst() {
  const UdpReader::Found& found = readers_[0].found();
  // One burst must not make a small ring seem nearly full.
  const std::size_t max_bytes = std::min(kBurstBytes, options_.ring_bytes / 8);
  std::size_t reads = 0;
  for (std::size_t bytes = 0; reads < kReadsPerBurst && bytes < max_bytes && read_socket(0);) {
    ++reads;
    if (found.drained) break;
    if (found.messages >= UdpReader::kMessages) call_helpers();
    bytes += found.bytes;
  }
  return reads > 0;
}

Time UdpFeed::time_of(const ReceivedMessage& message) {
  if (!message.stamp) return clock_.unstamped();
  const Duration stamp = *message.stamp;
  if (!nic_clock_) return clock_.convert(stamp);
  return clock_.convert(nic_clock_->time_of_day(message.nic_stamp, {stamp, stamp}).value_or(stamp));
}

void UdpFeed::pass_on(Burst& burst) {
  std::size_t taken = 0;
  for (const ReceivedMessage& message : order_.released(clock_)) {
    const std::size_t datagrams = message.datagrams();
    if (taken > 0 && burst.datagrams.size() + datagrams > Burst::kMaxDatagrams) break;
    ++taken;
    if (message.data == nullptr) {
      burst.dropped.received += datagrams;
      burst.dropped.filtered += datagrams;
      continue;
    }
    const Time time = time_of(message);
    for (std::uint32_t at = 0; at < message.size || at == 0; at += message.segment) {
      burst.datagrams.emplace_back(
          Bytes(message.data + at, std::min(message.segment, message.size - at)), time,
          message.flow);
    }
  }
  order_.pop(taken);
  ring().commit(order_.popped_read() - ring().head());
}

bool UdpFeed::read(Burst& burst) {
  wait_unless_stopping();
  // Messages that did not fit the last burst go first.
  const bool has_read = !order_.has_released() && read_burst();
  const UdpReader::Found& found = readers_[0].found();
  pass_on(burst);
  if (has_read) options_.wait->after_read(traffic_of(found));
  // The socket would not wake this thread for messages that helpers have taken from it.
  if (!order_.empty() || now() < help_until_.load()) options_.wait->after_read(Traffic::light);
  if (order_.has_released() || (!has_read && !burst.datagrams.empty()))
    options_.wait->after_read(Traffic::heavy);
  if (has_read && order_.empty()) burst.drained = found.drained;
  // A packet that the NIC has stamped may not have reached the socket yet.
  if (burst.drained && nic_clock_) *burst.drained -= NicClock::kMaxDelay;
  if (burst.drained) clock_.drained(*burst.drained);
  return goes_on(burst);
}

bool UdpFeed::shed(Burst& burst) {
  // Helpers would take some packets of every frame, and leave none whole.
  help_until_ = Time();
  wait_unless_stopping();
  readers_[0].discard(burst.dropped);
  options_.wait->after_read(traffic_of(readers_[0].found()));
  if (!stopped_) return goes_on(burst);
  // The feed is ending, and has no room for the messages that it has kept.
  for (auto kept = order_.released(clock_); !kept.empty(); kept = order_.released(clock_)) {
    for (const ReceivedMessage& message : kept) {
      burst.dropped.received += message.datagrams();
      (message.data == nullptr ? burst.dropped.filtered : burst.dropped.no_buffer) +=
          message.datagrams();
    }
    order_.pop(kept.size());
  }
  return goes_on(burst);
}

void UdpFeed::wait_unless_stopping() {
  if (!stopping()) return options_.wait->before_read(place_);
  if (stopped_) return;
  end_helpers();
  for (NamedThread& helper : helpers_) helper.join();
  stopped_ = now();
}

bool UdpFeed::goes_on(Burst& burst) {
  const Time time = now();
  // A read that began before the stop may have missed packets.
  const bool ended = stopped_ && order_.empty() &&
                     (readers_[0].found().drained >= stopped_ || time > *stopped_ + kMaxDrainTime);
  if (!ended && !drop_check_.due(time)) return true;
  burst.dropped.lost_before_receive += socket_->new_drops();
  if (ended) return false;
  for (NamedThread& helper : helpers_) {
    if (helper.failed()) helper.join();
  }
  if (watch_) {
    watch_->check([this] { socket_->join_again(interface_); });
    burst.dropped.lost_before_receive += watch_->new_misses();
  }
  return true;
}

void UdpFeed::help(std::size_t thread) {
  while (!helpers_end_) {
    if (now() < help_until_.load() && read_socket(thread)) {
      if (traffic_of(readers_[thread].found()) != Traffic::heavy) SocketWait::nap();
    } else {
      doorbells_[thread - 1].wait(1s);
    }
  }
}

void UdpFeed::call_helpers() {
  if (helpers_.empty()) return;
  help_until_ = now() + kHelpTime;
  for (Doorbell& doorbell : doorbells_) doorbell.notify();
}

void UdpFeed::end_helpers() {
  helpers_end_ = true;
  for (Doorbell& doorbell : doorbells_) doorbell.notify();
}

}  // namespace headrace
