#include "source/xdp/xdp_queue.hpp"

#include <utility>

#include "core/guarded.hpp"
#include "memory/gpu.hpp"
#include "source/interface_watch.hpp"
#include "source/xdp/xdp_attachment.hpp"

namespace headrace {
namespace {

/// The attachment that all queues share. When the interface is replaced, so is that.
class SharedAttachment {
 public:
  SharedAttachment(XdpOptions options, MemoryKind memory, std::size_t bytes)
      : options_(std::move(options)),
        memory_(memory),
        bytes_(bytes),
        prepared_for_(options_.interface) {
    if (memory == MemoryKind::pinned) gpu_ = gpu::current();
    attachment_.set(prepare());
  }

  void open() {
    if (watch_) return;
    watch_.emplace(options_.interface, true);
    // The interface may have changed while the relay waited for its consumers.
    if (const Link link(options_.interface);
        link.index != prepared_for_.index || link.mtu != prepared_for_.mtu) {
      attachment_.set(prepare());
    }
    attachment_.get()->attach();
  }

  /// Follows the interface, and returns the new losses before the sockets. Only one thread may call
  /// it.
  std::uint64_t watch(bool last_time) {
    if (!watch_) return 0;
    const std::uint64_t losses = attachment_.get()->new_losses(last_time || interface_check_.due());
    watch_->check([this] {
      const auto replacement = prepare();
      replacement->attach();
      attachment_.set(replacement);
    });
    return losses;
  }

  [[nodiscard]] std::shared_ptr<XdpSocket> socket(std::size_t queue) const {
    return attachment_.get()->socket(queue);
  }

 private:
  [[nodiscard]] std::shared_ptr<XdpAttachment> prepare() const {
    const gpu::Using current(gpu_);
    return std::make_shared<XdpAttachment>(options_, memory_, bytes_);
  }

  XdpOptions options_;
  MemoryKind memory_;
  std::size_t bytes_;
  Link prepared_for_;
  std::optional<int> gpu_;
  std::optional<InterfaceWatch> watch_;
  Ticker interface_check_{500ms};
  Guarded<std::shared_ptr<XdpAttachment>> attachment_;
};

class XdpQueue final : public PacketQueue {
 public:
  XdpQueue(std::shared_ptr<SharedAttachment> shared, std::size_t index, Traits traits)
      : shared_(std::move(shared)), index_(index), traits_(std::move(traits)) {}

  [[nodiscard]] const Traits& traits() const override { return traits_; }
  void open() override {
    shared_->open();
    follow_socket();
  }

  Loan take(std::vector<QueuedPacket>& packets) override {
    Loan loan = socket_->take(packets);
    idle_ = loan.buffers == 0;
    return loan;
  }

  void wait(Duration timeout) override { socket_->wait(timeout); }
  Drops new_drops() override { return count_drops(false); }
  Drops last_drops() override { return count_drops(true); }

 private:
  Drops count_drops(bool last_time) {
    const xdp_statistics before = std::exchange(counts_, socket_->statistics());
    // `rx_fill_ring_empty_descs` counts a driver's attempts and not packets. The packets that are
    // lost that way are in `rx_dropped`, or in the interface's counts.
    const Drops drops{
        .full = counts_.rx_dropped - before.rx_dropped + counts_.rx_ring_full - before.rx_ring_full,
        .earlier = counts_.rx_invalid_descs - before.rx_invalid_descs +
                   (index_ == 0 ? shared_->watch(last_time) : 0)};
    // A replaced socket is first read to its end.
    if (idle_) follow_socket();
    return drops;
  }

  void follow_socket() {
    std::shared_ptr<XdpSocket> current = shared_->socket(index_);
    if (current == socket_) return;
    socket_ = std::move(current);
    counts_ = {};
  }

  std::shared_ptr<SharedAttachment> shared_;
  std::size_t index_;
  Traits traits_;
  std::shared_ptr<XdpSocket> socket_;
  xdp_statistics counts_{};
  bool idle_ = false;
};

}  // namespace

std::vector<std::unique_ptr<PacketQueue>> make_xdp_queues(const XdpOptions& options,
                                                          MemoryKind memory, std::size_t bytes) {
  const auto shared = std::make_shared<SharedAttachment>(options, memory, bytes);
  const std::string& name = options.interface;
  std::vector<std::unique_ptr<PacketQueue>> queues;
  for (std::size_t index = 0; index < options.threads; ++index) {
    PacketQueue::Traits traits{
        .name = options.threads == 1 ? name : fmt::format("{}#{}", name, index),
        .memory = {memory, memory},
        // A NIC in zero-copy mode needs chunks for the kernel's traffic too, so some are never
        // held.
        .buffers = shared->socket(index)->chunks() / 8 * 7,
        .linger = 1ms,  // A driver shows its packets only at the end of a batch.
        .has_stamps = true,
        .stamps_are_steady = true,
        .fix_for_silence = fmt::format(
            "stop the relay, and check the source's keys and the MTU against: sudo tcpdump -i {} "
            "-c 1000 -w - | headrace inspect -",
            name)};
    queues.push_back(std::make_unique<XdpQueue>(shared, index, std::move(traits)));
  }
  return queues;
}

}  // namespace headrace
