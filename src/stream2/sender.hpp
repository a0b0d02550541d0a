#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "memory/frame_pool.hpp"
#include "stream2/cbor_writer.hpp"
#include "stream2/socket.hpp"

namespace headrace::stream2 {

/// Pushes messages to the peers that connect, from a buffer of bounded size.
class Sender {
 public:
  /// `image_bytes` is the most that an image has, and `memory` is where images lie.
  Sender(const std::string& endpoint, std::size_t image_bytes, MemoryKind memory);

  /// With the port that was chosen.
  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }
  /// Whether the buffer could ever hold the message.
  [[nodiscard]] bool can_hold(const CborWriter& message) const {
    return message.size() <= buffer_.buffer().size();
  }
  /// Copies a message into the buffer. Returns null if that has no room now.
  std::unique_ptr<ZmqMessage> prepare(const CborWriter& message, bool is_image);
  /// Returns false if no peer has room for it now.
  bool send(ZmqMessage& message) { return socket_.send(message); }
  /// `for_peer` says whether to return as soon as a peer has room.
  void wait(bool for_peer, Doorbell& doorbell, Duration timeout) {
    socket_.wait(for_peer ? ZMQ_POLLOUT : 0, doorbell, timeout);
  }

  /// Notes who has come and gone. Returns whether the last peer has left since the last call.
  bool watch_peers();
  [[nodiscard]] bool has_peers() const { return !connections_.empty(); }
  /// How many of the images that were prepared have not yet left the buffer.
  [[nodiscard]] std::uint64_t queued_images() const { return queued_images_; }
  /// The bytes in the buffer, and those that the peers' hosts have yet to acknowledge.
  [[nodiscard]] std::uint64_t bytes_on_the_way() const;

 private:
  bool on_device_;
  FramePool buffer_;
  std::atomic<std::uint64_t> queued_images_{0};
  /// The file descriptors of ZeroMQ's connections.
  std::set<int> connections_;
  /// It is destroyed first, since its messages refer to the members above.
  Socket socket_;
  std::string endpoint_;
};

}  // namespace headrace::stream2
