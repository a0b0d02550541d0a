#include "source/daqiri/daqiri_queue.hpp"

#include <fcntl.h>

#include <algorithm>
#include <thread>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "machine/cores.hpp"
#include "machine/network.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

// The socket engine allocates each datagram on the heap without any limit, so this sets one.
constexpr std::size_t kSocketBytesHeld = 256 * kMiB;
constexpr std::size_t kSocketBatch = 32;
constexpr Duration kSocketTimeout = 1ms;

class DaqiriSession {
 public:
  explicit DaqiriSession(std::filesystem::path file) : file_(std::move(file)) {}
  DaqiriSession(DaqiriSession&&) = delete;
  ~DaqiriSession() {
    if (started_) driver_.stop();
  }

  void start() {
    if (started_) return;
    // DPDK binds the calling thread to `master_core`, which this undoes.
    const ScopedAffinity undo(allowed_cores());
    started_ = driver_.start(file_);
    if (!started_) {
      reject(
          "DAQIRI cannot start with {}; its messages above say why. A process can run it only once",
          file_.string());
    }
  }
  [[nodiscard]] DaqiriDriver& driver() const { return driver_; }

 private:
  DaqiriDriver& driver_ = daqiri_driver();
  std::filesystem::path file_;
  bool started_ = false;
};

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

class DaqiriQueue final : public PacketQueue {
 public:
  DaqiriQueue(std::shared_ptr<DaqiriSession> session, const DaqiriOptions& source,
              const DaqiriDriver::Interface& interface, const DaqiriDriver::Queue& queue)
      : session_(std::move(session)), interface_(interface.name), id_(queue.id) {
    if (source.sockets) {
      address_ = DaqiriOptions::address_of(interface);
      truncation_size_ = DaqiriOptions::longest_datagram(interface);
      traits_ = {.name = address_->text(),
                 .payloads_of = interface.port,
                 .buffers = kSocketBytesHeld / truncation_size_,
                 .linger = kSocketBatch * kSocketTimeout + 20ms,
                 .fix_for_silence = "check the sender's destination, and any firewall"};
      return;
    }
    traits_ = {
        .name = fmt::format("{}#{}", interface.name, queue.id),
        .buffers = ~std::size_t{0},
        .linger = queue.linger.value_or(0ms) + 1ms,
        .fix_for_copies = "give its last memory region the kind host_pinned or device",
        .fix_for_silence = "check the flows and the queue's timeout_us in " + source.file.string()};
    segments_ = queue.segments.size();
    for (std::size_t i = 0; i < segments_; ++i) {
      traits_.memory[i] = queue.segments[i].memory;
      // The NIC needs buffers of its own to go on receiving.
      traits_.buffers =
          std::min(traits_.buffers, std::max<std::size_t>(queue.segments[i].buffers / 2, 1));
    }
    const std::size_t max_bursts =
        std::max<std::size_t>(source.max_bursts / 2 / source.queue_count(), 1);
    min_per_burst_ = divide_up(traits_.buffers, max_bursts);
    if (queue.linger) return;
    log::warn(
        "DAQIRI holds the packets of {} until it has {}, so a stream's last frames may never "
        "come; give the queue `timeout_us: 1000`",
        traits_.name, queue.batch);
  }

  [[nodiscard]] const Traits& traits() const override { return traits_; }

  void open() override {
    session_->start();
    port_ = session_->driver().port_of(interface_);
    if (address_) tune_socket(*address_);
  }

  Loan take(std::vector<QueuedPacket>& packets) override {
    constexpr std::size_t kEnough = 256;
    std::shared_ptr<Bursts> taken;
    int status = 0;
    std::size_t buffers = 0;
    while (buffers < kEnough) {
      const std::size_t before = packets.size();
      void* const burst = session_->driver().take(port_, id_, segments_, packets, status);
      if (burst == nullptr) break;
      if (!taken) taken = std::make_shared<Bursts>(session_);
      taken->bursts.push_back(burst);
      buffers += std::max(packets.size() - before, min_per_burst_);
    }
    if (status != 0) fail("DAQIRI cannot read {}: its status is {}", traits_.name, status);
    if (!taken) return {};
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
    return {0, drops_ - before};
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
  std::string interface_;
  int id_;
  int port_ = 0;
  std::size_t segments_ = 1;
  // Each burst counts as at least this many buffers, so that the limit on buffers also limits
  // bursts.
  std::size_t min_per_burst_ = 1;
  std::size_t truncation_size_ = 0;
  Traits traits_;
  std::optional<Address> address_;
  FileDescriptor socket_;
  std::uint32_t drops_ = 0;
  Time last_taken_;
};

}  // namespace

std::uint32_t DaqiriOptions::queue_count() const {
  std::size_t count = 0;
  for (const auto& interface : interfaces) count += interface.queues.size();
  return static_cast<std::uint32_t>(count);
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
  const auto session = std::make_shared<DaqiriSession>(source.file);
  std::vector<std::unique_ptr<PacketQueue>> queues;
  for (const auto& interface : source.interfaces) {
    for (const auto& queue : interface.queues)
      queues.push_back(std::make_unique<DaqiriQueue>(session, source, interface, queue));
  }
  return queues;
}

}  // namespace headrace
