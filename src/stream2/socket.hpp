#pragma once

#include <zmq.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "core/doorbell.hpp"
#include "discovery/host_port.hpp"

namespace headrace::stream2 {

/// Reads `tcp://HOST:PORT`, where the host `*` stands for every interface. Throws InputError.
HostPort parse_endpoint(const std::string& text);

class ZmqMessage {
 public:
  ZmqMessage() { zmq_msg_init(&message_); }
  /// ZeroMQ drops `owner` on a thread of its own, once it has sent or discarded the bytes.
  ZmqMessage(std::span<std::byte> bytes, std::shared_ptr<const void> owner);
  ZmqMessage(ZmqMessage&&) = delete;
  ~ZmqMessage() { zmq_msg_close(&message_); }

  [[nodiscard]] Bytes bytes() {
    return {static_cast<const std::byte*>(zmq_msg_data(&message_)), zmq_msg_size(&message_)};
  }
  [[nodiscard]] bool has_more_parts() const { return zmq_msg_more(&message_) != 0; }
  [[nodiscard]] zmq_msg_t* get() { return &message_; }

 private:
  zmq_msg_t message_{};
};

/// A ZeroMQ socket, with a context and so a thread of its own. One thread at a time may use it.
/// Only `wait` blocks, and destroying it discards what is still queued.
class Socket {
 public:
  struct Event {
    std::uint16_t kind;
    /// For most kinds, the connection's file descriptor.
    int value;
  };

  /// `events` are the ZMQ_EVENT bits that `next_event` is to report.
  Socket(int type, int events);
  Socket(Socket&&) = delete;
  ~Socket();

  template <typename T>
  void set(int option, T value) {
    check(zmq_setsockopt(socket_.get(), option, &value, sizeof value));
  }
  /// Returns the endpoint with its port. Throws InputError.
  std::string bind(const std::string& endpoint);
  /// Replaces any connection to the endpoint. ZeroMQ keeps trying until the peer is there.
  void connect(const std::string& endpoint);

  /// Each returns false if it would have to wait.
  bool send(ZmqMessage& message);
  bool receive(ZmqMessage& message);
  std::optional<Event> next_event();
  /// Returns at the latest when the socket is `ready` (ZMQ_POLLIN, ZMQ_POLLOUT or neither), has an
  /// event, or the doorbell rings.
  void wait(int ready, Doorbell& doorbell, Duration timeout);

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  static void check(int result);
  Handle open(int type);

  Handle context_;
  Handle socket_;
  Handle monitor_;
};

}  // namespace headrace::stream2
