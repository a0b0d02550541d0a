#include "source/daqiri/daqiri_queue.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <thread>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "machine/network.hpp"
#include "source/daqiri/daqiri_session.hpp"
#include "source/multicast.hpp"
#include "source/nic_clock.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

// The socket engine allocates each datagram on the heap without any limit, so this sets one.
constexpr std::size_t kSocketBytesHeld = 256 * kMiB;
constexpr std::size_t kSocketBatch = 32;
constexpr Duration kSocketTimeout = 1ms;
// An idle feed looks once a millisecond, so a longer gap than this is a pause of the process.
constexpr Duration kPause = 50ms;

/// Returns a duplicate of this process's UDP socket on that address, if there is one.
FileDescriptor own_socket_on(const Address& address) {
  for (const auto& entry : entries_of("/proc/self/fd")) {
    FileDescriptor copy(fcntl(std::stoi(entry.filename()), F_DUPFD_CLOEXEC, 0));
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    int type = 0;
    socklen_t type_size = sizeof type;
    if (getsockname(copy.get(), reinterpret_cast<sockaddr*>(&bound), &size) == 0 &&
        getsockopt(copy.get(), SOL_SOCKET, SO_TYPE, &type, &type_size) == 0 && type == SOCK_DGRAM &&
        bound.ss_family == AF_INET && Address(bound).text() == address.text()) {
      return copy;
    }
  }
  return {};
}

/// DAQIRI joins no groups, but a ConnectX keeps its interface in the kernel, which can.
Memberships join_through_kernel(const std::string& address, const PacketFilter& filter) try {
  const auto interfaces = entries_of("/sys/bus/pci/devices/" + address + "/net");
  if (address.empty()) reject("it has no address");
  return {filter.groups, filter.from,
          interfaces.empty() ? address : interfaces.front().filename().string()};
} catch (const InputError& error) {
  log::warn("source.group is not joined on {}, so the switch has to be set to send it there: {}",
            address, error.what());
  return {};
}

class DaqiriQueue final : public PacketQueue {
 public:
  DaqiriQueue(std::shared_ptr<DaqiriSession> session, const DaqiriOptions& source,
              const DaqiriDriver::Interface& interface, const DaqiriDriver::Queue& queue)
      : session_(std::move(session)), inbox_(session_->inbox(interface.name, queue.id)) {
    if (source.sockets) {
      address_ = DaqiriOptions::address_of(interface);
      truncation_size_ = DaqiriOptions::longest_datagram(interface);
      traits_ = {.name = address_->text(),
                 .payloads_of = interface.port,
                 .buffers = kSocketBytesHeld / truncation_size_,
                 .linger = kSocketBatch * kSocketTimeout + 20ms,
                 .fix_for_silence = "check the sender's destination, and any firewall"};
      inbox_.choose(1, traits_.buffers);
      return;
    }
    traits_ = {
        .name = fmt::format("{}#{}", interface.name, queue.id),
        .buffers = source.buffers_to_hold(queue),
        .linger = queue.linger.value_or(0ms) + 1ms + (interface.stamps ? NicClock::kMaxDelay : 0ms),
        .has_stamps = interface.stamps,
        .fix_for_copies = "give its last memory region the kind host_pinned or device",
        .fix_for_silence = "check the flows and the queue's timeout_us in " + source.file.string()};
    for (std::size_t i = 0; i < queue.segments.size(); ++i)
      traits_.memory.at(i) = queue.segments[i].memory;
    // The feed may hold half of its share of the bursts, and a quarter may wait for it.
    const std::size_t share = source.setup.max_bursts / source.queue_count();
    min_per_burst_ = divide_up(traits_.buffers, std::max<std::size_t>(share / 2, 1));
    inbox_.choose(queue.segments.size(), std::max<std::size_t>(share / 4, 1), interface.stamps);
    if (source.trusts_nic_clock) nic_clock_.emplace(traits_.name);
    if (!source.filter.groups.empty() && queue.id == interface.queues.front().id)
      join_ = [address = interface.address, filter = source.filter] {
        return join_through_kernel(address, filter);
      };
    if (queue.linger) return;
    log::warn(
        "DAQIRI holds the packets of {} until it has {}, so a stream's last frames may never "
        "come; give the queue `timeout_us: 1000`",
        traits_.name, queue.batch);
  }

  [[nodiscard]] const Traits& traits() const override { return traits_; }

  void open() override {
    session_->start();
    if (address_) tune_socket(*address_);
    if (join_) memberships_ = join_();
    last_call_ = now();
  }

  Loan take(std::vector<QueuedPacket>& packets) override {
    constexpr std::size_t kEnough = 256;
    std::shared_ptr<Bursts> taken;
    int status = 0;
    std::size_t buffers = 0;
    const std::size_t earlier = packets.size();
    const Time called = now();
    if (traits_.has_stamps && called - std::exchange(last_call_, called) > kPause)
      caught_up_ = called + kPause / 2;
    while (buffers < kEnough) {
      const std::size_t before = packets.size();
      void* const burst = inbox_.take(packets, status);
      if (burst == nullptr && !taken && status == 0 && called < caught_up_ && now() < caught_up_) {
        std::this_thread::sleep_for(50us);
        continue;
      }
      if (burst == nullptr) break;
      if (!taken) taken = std::make_shared<Bursts>(session_);
      taken->bursts.push_back(burst);
      buffers += std::max(packets.size() - before, min_per_burst_);
    }
    if (status != 0) fail("DAQIRI cannot read {}: its status is {}", traits_.name, status);
    if (!taken) {
      found_empty_ = called;
      return {};
    }
    if (traits_.has_stamps) convert_stamps(std::span(packets).subspan(earlier));
    last_taken_ = now();
    if (truncation_size_ != 0 &&
        std::ranges::count(packets, truncation_size_, &QueuedPacket::size) > 0) {
      log::warn(
          "a datagram fills all {} bytes of DAQIRI's buffer for {}, so it may have been cut; set "
          "max_payload_size above the longest",
          std::exchange(truncation_size_, 0), traits_.name);
    }
    return {taken, buffers};
  }

  /// DAQIRI has no blocking call, so this sleeps.
  void wait(Duration /*timeout*/) override {
    std::this_thread::sleep_for(now() - last_taken_ < 100ms ? Duration(50us) : Duration(1ms));
  }

  Drops new_drops() override {
    const std::uint32_t before = std::exchange(drops_, socket_ ? drops_of(socket_) : 0);
    return {inbox_.new_drops(), drops_ - before};
  }

 private:
  /// Bursts keep the session alive, since freeing one after DAQIRI has stopped crashes.
  struct Bursts {
    explicit Bursts(std::shared_ptr<DaqiriSession> of) : session(std::move(of)) {}
    Bursts(Bursts&&) = delete;
    ~Bursts() {
      for (void* burst : bursts) session->driver().free(burst);
    }

    std::shared_ptr<DaqiriSession> session;
    std::vector<void*> bursts;
  };

  void convert_stamps(std::span<QueuedPacket> packets) {
    if (packets.empty()) return;
    const ArrivalBounds bounds = ArrivalBounds::since(found_empty_ - traits_.linger);
    free_clock_.observe(packets.back().stamp, bounds);
    for (QueuedPacket& packet : packets) {
      const auto exact = nic_clock_ ? nic_clock_->time_of_day(packet.stamp, bounds) : std::nullopt;
      packet.stamp = exact ? *exact : free_clock_.time_of_day(packet.stamp, bounds);
    }
  }

  /// The socket engine waits for 32 datagrams at a time, and leaves the socket's buffer at the
  /// kernel's small default. A receive timeout lets a stream's last datagrams through. DAQIRI would
  /// warn of every timeout, so its warnings are turned off.
  void tune_socket(const Address& address) {
    socket_ = own_socket_on(address);
    session_->driver().log_only_errors();
    if (!set_option(socket_, SOL_SOCKET, SO_RCVTIMEO, timeval{0, kSocketTimeout / 1us})) {
      log::warn(
          "DAQIRI holds the datagrams of {} until it has {}, so a stream's last frames may never "
          "come; give the socket a fixed local_addr",
          traits_.name, kSocketBatch);
      return;
    }
    enlarge_receive_buffer(socket_, UdpOptions().socket_buffer);
  }

  std::shared_ptr<DaqiriSession> session_;
  DaqiriInbox& inbox_;
  // Each burst counts as at least this many buffers, so that the limit on buffers also limits
  // bursts.
  std::size_t min_per_burst_ = 1;
  std::size_t truncation_size_ = 0;
  Traits traits_;
  std::optional<Address> address_;
  FileDescriptor socket_;
  std::uint32_t drops_ = 0;
  Time last_taken_;
  std::function<Memberships()> join_;
  Memberships memberships_;
  std::optional<NicClock> nic_clock_;
  FreeRunningClock free_clock_;
  Time found_empty_ = now();
  Time last_call_;
  // After the process has been paused, DAQIRI's own thread has yet to fetch what the NIC has kept.
  // Until this time, an empty queue is therefore not taken to mean that nothing has arrived.
  Time caught_up_;
};

}  // namespace

std::uint32_t DaqiriOptions::queue_count() const {
  std::size_t count = 0;
  for (const auto& interface : interfaces) count += interface.queues.size();
  return static_cast<std::uint32_t>(count);
}

std::size_t DaqiriOptions::buffers_to_hold(const DaqiriDriver::Queue& queue) const {
  std::size_t free = std::ranges::min(queue.segments, {}, &DaqiriDriver::Region::buffers).buffers;
  if (setup.engine == DaqiriDriver::Engine::dpdk) {
    // The NIC's ring always has this many, and the engine enlarges a region that has little more.
    constexpr std::size_t kInNic = 8192;
    free = (free < kInNic * 3 / 2 ? 3 * kInNic : free) - kInNic;
  } else if (setup.engine == DaqiriDriver::Engine::ibverbs) {
    // Its ring is a power of two. It has a limit for split packets, and for whole ones it may lose
    // the start of the region to alignment.
    constexpr std::size_t kMaxSplit = 32768;
    free = std::bit_floor(queue.segments.size() > 1 ? std::min(free, kMaxSplit)
                                                    : free - std::min<std::size_t>(free, 1));
  }
  return std::max<std::size_t>(free / 2, 1);
}

Address DaqiriOptions::address_of(const DaqiriDriver::Interface& interface) {
  return Address::parse_host(interface.host.empty() ? "0.0.0.0" : interface.host)
      .with_port(interface.port);
}

std::size_t DaqiriOptions::longest_datagram(const DaqiriDriver::Interface& interface) {
  std::size_t longest = interface.max_payload_bytes;
  for (const auto& queue : interface.queues) {
    for (const auto& region : queue.segments) longest = std::max(longest, region.buffer_bytes);
  }
  return longest == 0 ? 64 * kKiB : std::min(longest, 64 * kKiB);
}

std::vector<std::unique_ptr<PacketQueue>> make_daqiri_queues(const DaqiriOptions& source) {
  const auto session = std::make_shared<DaqiriSession>(source.file, source.setup);
  std::vector<std::unique_ptr<PacketQueue>> queues;
  for (const auto& interface : source.interfaces) {
    for (const auto& queue : interface.queues)
      queues.push_back(std::make_unique<DaqiriQueue>(session, source, interface, queue));
  }
  return queues;
}

}  // namespace headrace
