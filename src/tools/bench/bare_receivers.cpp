#include <poll.h>

#include <deque>
#include <thread>

#include "core/thread.hpp"
#include "source/ethernet/ethernet_queue.hpp"
#include "tools/bench/lossless.hpp"
#include "tools/bench/spead2_receiver.hpp"

namespace headrace::bench {
namespace {

/// Runs a thread for each port, and adds up what the threads receive.
class CountingThreads : public Receiver {
 public:
  std::uint64_t progress() final {
    std::uint64_t sum = 0;
    for (const Count& count : counts_) sum += count.value.load(std::memory_order_relaxed);
    return sum;
  }

 protected:
  void start(std::function<std::uint64_t()> take) {
    threads_.emplace_back("hr-bare",
                          [this, take = std::move(take), &count = counts_.emplace_back()] {
                            while (!stopping_)
                              count.value.fetch_add(take(), std::memory_order_relaxed);
                          });
  }
  void stop() {
    stopping_ = true;
    threads_.clear();
  }

 private:
  struct alignas(128) Count {
    std::atomic<std::uint64_t> value{0};
  };

  std::atomic<bool> stopping_{false};
  std::deque<Count> counts_;
  std::deque<NamedThread> threads_;
};

/// A socket that discards its data. It reuses one small buffer, which stays in the cache.
class BareSocket {
 public:
  BareSocket(const Address& address, const UdpOptions& options, std::size_t longest)
      : socket_(address, options), buffer_(kMessages * longest) {
    for (std::size_t i = 0; i < kMessages; ++i) {
      parts_.at(i) = {&buffer_[i * longest], longest};
      messages_.at(i).msg_hdr = {.msg_iov = &parts_.at(i), .msg_iovlen = 1};
    }
  }

  [[nodiscard]] const Address& address() const { return socket_.address(); }

  /// Returns the bytes received. It waits in the same way as the `udp` source, for a fair
  /// comparison.
  std::uint64_t take() {
    const int count = recvmmsg(socket_.fd(), messages_.data(), kMessages, MSG_DONTWAIT, nullptr);
    std::uint64_t bytes = 0;
    for (int i = 0; i < count; ++i) bytes += messages_.at(i).msg_len;
    if (count <= 0) {
      pollfd watched{socket_.fd(), POLLIN, 0};
      poll(&watched, 1, 20);
    } else if (count < static_cast<int>(kMessages / 4)) {
      std::this_thread::sleep_for(50us);
    }
    return bytes;
  }

 private:
  static constexpr std::size_t kMessages = 32;

  UdpSocket socket_;
  std::vector<std::byte> buffer_;
  std::array<iovec, kMessages> parts_{};
  std::array<mmsghdr, kMessages> messages_{};
};

class BareSockets final : public CountingThreads {
 public:
  explicit BareSockets(const Config& config) {
    const HeaderWriter& writer = config.pattern->writer();
    for (const HeaderWriter::Piece& piece : writer.pieces())
      per_frame_ += writer.packet_bytes(piece);
    const SendTarget target = target_of(config);
    const std::size_t longest =
        target.udp.offload ? 64 * kKiB : writer.packet_bytes(writer.pieces().front());
    for (const Address& address : target.addresses) {
      BareSocket& socket =
          sockets_.emplace_back(address, target.udp, round_up<std::size_t>(longest, 64));
      start([&socket] { return socket.take(); });
    }
  }
  ~BareSockets() override { stop(); }

  [[nodiscard]] std::vector<Address> ports() const override {
    std::vector<Address> addresses;
    addresses.reserve(sockets_.size());
    for (const BareSocket& socket : sockets_) addresses.push_back(socket.address());
    return addresses;
  }
  [[nodiscard]] std::uint64_t progress_per_frame() const override { return per_frame_; }

 private:
  std::uint64_t per_frame_ = 0;
  std::deque<BareSocket> sockets_;
};

EthernetOptions ethernet_options(const Config& config) {
  const SendTarget::Raw raw = target_of(config).raw.value_or(SendTarget::Raw());
  return {raw.interface, raw.filter, config.source->feed_count()};
}

class BareRings final : public CountingThreads {
 public:
  explicit BareRings(const Config& config)
      : per_frame_(config.pattern->writer().pieces().size()),
        queues_(make_ethernet_queues(ethernet_options(config),
                                     config.ring_bytes.value_or(256 * kMiB), false)) {
    for (const auto& queue : queues_) queue->open();
    for (const auto& queue : queues_) {
      start([&ring = *queue, packets = std::vector<QueuedPacket>()]() mutable {
        packets.clear();
        if (ring.take(packets).buffers == 0) ring.wait(20ms);
        return packets.size();
      });
    }
  }
  ~BareRings() override { stop(); }

  [[nodiscard]] std::vector<Address> ports() const override { return {}; }
  [[nodiscard]] std::uint64_t progress_per_frame() const override { return per_frame_; }

 private:
  std::uint64_t per_frame_;
  std::vector<std::unique_ptr<PacketQueue>> queues_;
};

/// Runs spead2 in a Python script. The script prints its port, and then its count of complete heaps
/// whenever that changes.
class Spead2Receiver final : public Receiver {
 public:
  explicit Spead2Receiver(const Config& config)
      : child_(find_program("python3").value_or("python3"),
               {"-c", kSpead2Receiver, std::to_string(config.layout->frame_bytes())}) {
    for (const Time deadline = now() + 30s; port_ == 0; std::this_thread::sleep_for(10ms)) {
      Spead2Receiver::progress();
      if (now() > deadline) fail("spead2 did not start");
    }
  }

  [[nodiscard]] std::vector<Address> ports() const override {
    return {Address::parse("127.0.0.1:0").with_port(port_)};
  }
  std::uint64_t progress() override {
    child_.read([&](const std::string& line) {
      if (line.starts_with("port "))
        port_ = static_cast<std::uint16_t>(parse_count(line.substr(5)));
      if (line.starts_with("heaps ")) heaps_ = parse_count(line.substr(6));
    });
    if (child_.status())
      fail("spead2 did not run; install it with `python3 -m pip install spead2`");
    return heaps_;
  }
  [[nodiscard]] const Child* child() const override { return &child_; }

 private:
  Child child_;
  std::uint16_t port_ = 0;
  std::uint64_t heaps_ = 0;
};

}  // namespace

std::unique_ptr<Receiver> make_bare_sockets(const Config& config) {
  return std::make_unique<BareSockets>(config);
}
std::unique_ptr<Receiver> make_bare_rings(const Config& config) {
  return std::make_unique<BareRings>(config);
}
std::unique_ptr<Receiver> make_spead2_receiver(const Config& config) {
  return std::make_unique<Spead2Receiver>(config);
}

}  // namespace headrace::bench
