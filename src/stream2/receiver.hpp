#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "core/log.hpp"
#include "stream2/message.hpp"
#include "stream2/socket.hpp"

namespace headrace::stream2 {

/// Pulls messages from a detector, and passes on the valid ones.
class Receiver {
 public:
  Receiver(std::string endpoint, const log::Logger& logger);

  /// Returns nothing if no valid message has come within `timeout`. It may do so sooner.
  std::optional<Message> next(Duration timeout);
  /// Makes `next` return these first.
  void put_back(std::deque<Message> messages) { put_back_ = std::move(messages); }
  /// Fits ZeroMQ's queue to images of this plain size. Beyond it, TCP holds the sender back. Call
  /// this only once.
  void limit_queue(std::size_t image_bytes);

  /// Whether the last `next` found that ZeroMQ had nothing.
  [[nodiscard]] bool drained() const { return drained_; }
  [[nodiscard]] std::uint64_t malformed() const { return malformed_; }
  /// Why the first bad message was refused.
  [[nodiscard]] const std::string& first_fault() const { return first_fault_; }

 private:
  std::optional<Message> parse(const std::shared_ptr<ZmqMessage>& message);
  void refuse(const std::string& why);
  void watch_connection();

  std::string endpoint_;
  log::Throttle log_;
  Socket socket_;
  Doorbell never_rung_;
  std::deque<Message> put_back_;
  /// When the connection ended, unless ZeroMQ has since begun to make a new one.
  std::optional<Time> disconnected_;
  bool connected_ = false;
  bool drained_ = false;
  std::uint64_t malformed_ = 0;
  std::string first_fault_;
};

}  // namespace headrace::stream2
