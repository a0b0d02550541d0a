#include "stream2/receiver.hpp"

#include <algorithm>
#include <utility>

#include "headrace/error.hpp"

namespace headrace::stream2 {
namespace {

constexpr std::size_t kQueueBytes = 32 * kMiB;
constexpr std::size_t kShortestQueue = 8;
constexpr std::size_t kLongestQueue = 1024;
// ZeroMQ says at once that it will connect again, if it will.
constexpr Duration kTimeToRetry = 1s;

}  // namespace

Receiver::Receiver(std::string endpoint, const log::Logger& logger)
    : endpoint_(std::move(endpoint)),
      log_(logger, 20, 5s),
      socket_(ZMQ_PULL,
              ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED) {
  socket_.set(ZMQ_MAXMSGSIZE, std::int64_t{kLargestMessage});
  // The limit may only fall later. ZeroMQ stalls for good if it is raised while the queue is full.
  socket_.set(ZMQ_RCVHWM, static_cast<int>(kLongestQueue));
  socket_.connect(endpoint_);
}

void Receiver::limit_queue(std::size_t image_bytes) {
  socket_.set(ZMQ_RCVHWM, static_cast<int>(std::clamp(kQueueBytes / image_bytes, kShortestQueue,
                                                      kLongestQueue)));
}

std::optional<Message> Receiver::next(Duration timeout) {
  drained_ = false;
  if (!put_back_.empty()) {
    Message first = std::move(put_back_.front());
    put_back_.pop_front();
    return first;
  }
  const auto message = std::make_shared<ZmqMessage>();
  if (socket_.receive(*message)) return parse(message);
  watch_connection();
  if (timeout > Duration::zero()) {
    socket_.wait(ZMQ_POLLIN, never_rung_, timeout);
    if (socket_.receive(*message)) return parse(message);
  }
  drained_ = true;
  return std::nullopt;
}

std::optional<Message> Receiver::parse(const std::shared_ptr<ZmqMessage>& message) {
  if (message->has_more_parts()) {
    while (message->has_more_parts() && socket_.receive(*message)) continue;
    refuse(
        "it has several parts, as in DECTRIS's legacy stream; set the detector's stream `format` "
        "to cbor");
    return std::nullopt;
  }
  const Time received = now();
  try {
    Message parsed = parse_message(message->bytes());
    if (auto* image = std::get_if<Image>(&parsed)) {
      image->received = received;
      image->owner = message;
      image->message_bytes = message->bytes().size();
    }
    return parsed;
  } catch (const Error& error) {
    refuse(error.what());
    return std::nullopt;
  }
}

void Receiver::refuse(const std::string& why) {
  if (malformed_++ == 0) first_fault_ = why;
  log_.warn("a bad message from {}: {}", endpoint_, why);
}

void Receiver::watch_connection() {
  while (const std::optional<Socket::Event> event = socket_.next_event()) {
    disconnected_ = event->kind == ZMQ_EVENT_DISCONNECTED ? std::optional(now()) : std::nullopt;
    const bool connected = event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    if (std::exchange(connected_, connected) == connected) continue;
    log_.info("{} {}", connected ? "connected to" : "lost the connection, and waiting for",
              endpoint_);
  }
  if (!disconnected_ || now() - *disconnected_ < kTimeToRetry) return;
  // After a breach of its protocol or of the size limit, ZeroMQ gives the peer up for good.
  refuse(fmt::format("it is larger than {}, or does not come from a ZeroMQ PUSH socket",
                     format_size(kLargestMessage)));
  disconnected_.reset();
  socket_.connect(endpoint_);
}

}  // namespace headrace::stream2
