#include "stream2/sender.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include "core/units.hpp"

namespace headrace::stream2 {
namespace {

constexpr std::size_t kLeastBufferBytes = 32 * kMiB;
constexpr std::size_t kUsualHeadBytes = 4 * kKiB;

/// A message's place in the buffer.
class QueuedMessage {
 public:
  QueuedMessage(FramePool::Lease lease, std::atomic<std::uint64_t>* count)
      : lease_(std::move(lease)), count_(count) {
    if (count_ != nullptr) ++*count_;
  }
  QueuedMessage(QueuedMessage&&) = delete;
  ~QueuedMessage() {
    if (count_ != nullptr) --*count_;
  }

 private:
  FramePool::Lease lease_;
  std::atomic<std::uint64_t>* count_;
};

}  // namespace

Sender::Sender(const std::string& endpoint, std::size_t image_bytes, MemoryKind memory)
    : on_device_(memory == MemoryKind::device),
      buffer_(Buffer(on_device_ ? MemoryKind::pinned : MemoryKind::host,
                     std::max(kLeastBufferBytes, 6 * (image_bytes + kUsualHeadBytes)))),
      socket_(ZMQ_PUSH, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED) {
  // One peer that has stopped reading holds about half the buffer, and leaves the rest to others.
  const std::size_t queue = buffer_.buffer().size() / 2 / (image_bytes + kUsualHeadBytes);
  socket_.set(ZMQ_SNDHWM, static_cast<int>(std::min<std::size_t>(queue, 1024)));
  // Peers have nothing to send but their greetings.
  socket_.set(ZMQ_RCVHWM, 1);
  socket_.set(ZMQ_MAXMSGSIZE, std::int64_t{64 * kKiB});
  endpoint_ = socket_.bind(endpoint);
}

std::unique_ptr<ZmqMessage> Sender::prepare(const CborWriter& message, bool is_image) {
  std::optional<FramePool::Lease> lease = buffer_.borrow(1, message.size());
  if (!lease) return nullptr;
  const std::span bytes(lease->data(), message.size());
  message.copy_to(bytes.data(), on_device_);
  return std::make_unique<ZmqMessage>(
      bytes,
      std::make_shared<QueuedMessage>(std::move(*lease), is_image ? &queued_images_ : nullptr));
}

bool Sender::watch_peers() {
  bool deserted = false;
  while (const std::optional<Socket::Event> event = socket_.next_event()) {
    if (event->kind == ZMQ_EVENT_ACCEPTED) {
      connections_.insert(event->value);
    } else {
      connections_.erase(event->value);
      deserted = deserted || connections_.empty();
    }
  }
  return deserted;
}

std::uint64_t Sender::bytes_on_the_way() const {
  std::uint64_t bytes = buffer_.buffer().size() - buffer_.free_bytes();
  for (const int connection : connections_) {
    if (int unsent = 0; ioctl(connection, SIOCOUTQ, &unsent) == 0)
      bytes += static_cast<std::uint64_t>(unsent);
  }
  return bytes;
}

}  // namespace headrace::stream2
