#include <poll.h>

#include <deque>
#include <numeric>
#include <thread>

#include "core/thread.hpp"
#include "memory/buffer.hpp"
#include "source/ethernet/ethernet_queue.hpp"
#include "source/xdp/xdp_queue.hpp"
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

/// Reads a socket into slots of one size, and does nothing with the data.
class BareSocket {
 public:
  static constexpr std::size_t kMessages = 32;

  BareSocket(const Address& address, const UdpOptions& options, std::size_t slot_bytes)
      : socket_(address, options), slot_bytes_(slot_bytes) {}

  [[nodiscard]] const Address& address() const { return socket_.address(); }
  std::uint32_t new_drops() { return socket_.new_drops(); }

 protected:
  /// Takes the slots that it fills from the front of `room`, and returns the bytes received. It
  /// waits in the same way as the `udp` source, for a fair comparison.
  std::uint64_t receive(std::span<std::byte>& room) {
    const std::size_t slots = std::min(kMessages, room.size() / slot_bytes_);
    for (std::size_t i = 0; i < slots; ++i) {
      parts_.at(i) = {&room[i * slot_bytes_], slot_bytes_};
      messages_.at(i).msg_hdr = {.msg_iov = &parts_.at(i), .msg_iovlen = 1};
    }
    const auto count = static_cast<std::size_t>(
        std::max(0, recvmmsg(socket_.fd(), messages_.data(), static_cast<unsigned>(slots),
                             MSG_DONTWAIT, nullptr)));
    room = room.subspan(count * slot_bytes_);
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < count; ++i) bytes += messages_.at(i).msg_len;
    if (count == 0) {
      pollfd watched{socket_.fd(), POLLIN, 0};
      poll(&watched, 1, 20);
    } else if (count < std::min(slots, kMessages / 4)) {
      std::this_thread::sleep_for(50us);
    }
    return bytes;
  }
  [[nodiscard]] std::size_t slot_bytes() const { return slot_bytes_; }

 private:
  UdpSocket socket_;
  std::size_t slot_bytes_;
  std::array<iovec, kMessages> parts_{};
  std::array<mmsghdr, kMessages> messages_{};
};

/// Reuses one small buffer, which stays in the cache.
class DiscardingSocket final : public BareSocket {
 public:
  using BareSocket::BareSocket;

  std::uint64_t take() {
    std::span room(buffer_);
    return receive(room);
  }

 private:
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kMessages * slot_bytes());
};

/// Fills blocks of pinned memory, and has the GPU's copy engine fetch each. It reuses the block
/// whose copy ended last, which is the likeliest to be in the cache.
class SocketToGpu final : public BareSocket {
 public:
  SocketToGpu(const Address& address, const UdpOptions& options, std::size_t slot_bytes)
      : BareSocket(address, options, slot_bytes), copied_(kBlocks), free_(kBlocks) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  std::uint64_t take() {
    if (room_.empty() && !begin_block()) return 0;
    const std::uint64_t bytes = receive(room_);
    if (room_.size() < slot_bytes()) {
      gpu::copy_on(stream_.get(), device_.data(), pinned_.data() + filling_ * kBlockBytes,
                   kBlockBytes - std::exchange(room_, {}).size());
      copied_[filling_].record(stream_.get());
      copying_.push_back(filling_);
    }
    return bytes;
  }

 private:
  static constexpr std::size_t kBlockBytes = kMiB;
  static constexpr std::size_t kBlocks = 256;

  bool begin_block() {
    for (; !copying_.empty() && copied_[copying_.front()].done(); copying_.pop_front())
      free_.push_back(copying_.front());
    if (free_.empty()) return false;
    filling_ = free_.back();
    free_.pop_back();
    room_ = {pinned_.data() + filling_ * kBlockBytes, kBlockBytes};
    return true;
  }

  Buffer pinned_{MemoryKind::pinned, kBlocks * kBlockBytes};
  Buffer device_{MemoryKind::device, kBlockBytes};
  std::vector<gpu::Event> copied_;
  std::vector<std::size_t> free_;
  std::deque<std::size_t> copying_;
  std::size_t filling_ = 0;
  std::span<std::byte> room_;
  // The stream comes last, so that its copies end before the buffers are freed.
  std::shared_ptr<CUstream_st> stream_ = gpu::make_stream();
};

template <typename Socket>
class BareSockets final : public CountingThreads {
 public:
  explicit BareSockets(const Config& config) {
    const HeaderWriter& writer = config.pattern->writer();
    for (const HeaderWriter::Piece& piece : writer.pieces())
      per_frame_ += writer.packet_bytes(piece);
    const SendTarget target = target_of(config);
    const std::size_t packet = writer.packet_bytes(writer.pieces().front());
    // A merged message holds whole packets, of which the last may be shorter.
    const std::size_t shortest = writer.packet_bytes(writer.pieces().back());
    const std::size_t longest =
        shortest == packet ? kMaxDatagramBytes / packet * packet : 64 * kKiB;
    for (const Address& address : target.addresses) {
      Socket& socket = sockets_.emplace_back(
          address, target.udp, round_up<std::size_t>(target.udp.offload ? longest : packet, 64));
      start([&socket] { return socket.take(); });
    }
  }
  ~BareSockets() override { stop(); }

  [[nodiscard]] std::vector<Address> ports() const override {
    std::vector<Address> addresses;
    addresses.reserve(sockets_.size());
    for (const Socket& socket : sockets_) addresses.push_back(socket.address());
    return addresses;
  }
  [[nodiscard]] std::uint64_t progress_per_frame() const override { return per_frame_; }
  std::uint64_t losses() override {
    for (Socket& socket : sockets_) losses_ += socket.new_drops();
    return losses_;
  }

 private:
  std::uint64_t per_frame_ = 0;
  std::uint64_t losses_ = 0;
  std::deque<Socket> sockets_;
};

RawOptions raw_options(const Config& config) {
  const SendTarget::Raw raw = target_of(config).raw.value_or(SendTarget::Raw());
  return {raw.interface, raw.filter, config.source->feed_count()};
}

std::size_t bare_ring_bytes(const Config& config) { return config.ring_bytes.value_or(256 * kMiB); }

/// Takes the packets of each queue, and gives their buffers straight back.
class BareQueues final : public CountingThreads {
 public:
  BareQueues(const Config& config, std::vector<std::unique_ptr<PacketQueue>> queues)
      : per_frame_(config.pattern->writer().pieces().size()), queues_(std::move(queues)) {
    for (const auto& queue : queues_) queue->open();
    for (const auto& queue : queues_) {
      start([this, &ring = *queue, packets = std::vector<QueuedPacket>(), drop_check = Ticker(10ms),
             flowing = false]() mutable {
        if (drop_check.due()) losses_ += ring.new_drops().full;
        packets.clear();
        const bool took = ring.take(packets).buffers > 0;
        // Waking a reader for every packet would cost the sender more than the relay's pauses do.
        if (!took && std::exchange(flowing, false)) {
          std::this_thread::sleep_for(100us);
        } else if (!took) {
          ring.wait(20ms);
        }
        flowing |= took;
        return packets.size();
      });
    }
  }
  ~BareQueues() override { stop(); }

  [[nodiscard]] std::vector<Address> ports() const override { return {}; }
  [[nodiscard]] std::uint64_t progress_per_frame() const override { return per_frame_; }
  std::uint64_t losses() override { return losses_; }

 private:
  std::uint64_t per_frame_;
  std::atomic<std::uint64_t> losses_{0};
  std::vector<std::unique_ptr<PacketQueue>> queues_;
};

/// Runs spead2 in a Python script. The script prints its port, and then its counts of complete
/// heaps and of losses whenever they change.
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
      if (line.starts_with("losses ")) losses_ = parse_count(line.substr(7));
    });
    if (child_.status())
      fail(
          "spead2 did not run; it needs `python3 -m pip install spead2`, and a C compiler as `cc`");
    return heaps_;
  }
  std::uint64_t losses() override { return losses_; }
  [[nodiscard]] const Child* child() const override { return &child_; }

 private:
  Child child_;
  std::uint16_t port_ = 0;
  std::uint64_t heaps_ = 0;
  std::uint64_t losses_ = 0;
};

}  // namespace

std::unique_ptr<Receiver> make_bare_sockets(const Config& config) {
  return std::make_unique<BareSockets<DiscardingSocket>>(config);
}
std::unique_ptr<Receiver> make_sockets_to_gpu(const Config& config) {
  return std::make_unique<BareSockets<SocketToGpu>>(config);
}
std::unique_ptr<Receiver> make_bare_rings(const Config& config) {
  return std::make_unique<BareQueues>(
      config, make_ethernet_queues({raw_options(config)}, bare_ring_bytes(config), std::nullopt));
}
std::unique_ptr<Receiver> make_bare_xdp_sockets(const Config& config) {
  return std::make_unique<BareQueues>(
      config, make_xdp_queues({raw_options(config)}, MemoryKind::host, bare_ring_bytes(config)));
}
std::unique_ptr<Receiver> make_spead2_receiver(const Config& config) {
  return std::make_unique<Spead2Receiver>(config);
}

}  // namespace headrace::bench
