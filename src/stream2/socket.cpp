#include "stream2/socket.hpp"

#include <array>
#include <cerrno>
#include <utility>

#include "core/fail.hpp"

namespace headrace::stream2 {
namespace {

constexpr const char* kMonitorEndpoint = "inproc://monitor";

int end_context(void* context) {
  while (zmq_ctx_term(context) != 0 && errno == EINTR) continue;
  return 0;
}

int int_option(void* socket, int option) {
  int value = 0;
  std::size_t size = sizeof value;
  zmq_getsockopt(socket, option, &value, &size);
  return value;
}

/// Whether a call that must not wait has done its work.
bool went_through(int result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) fail("ZeroMQ: {}", zmq_strerror(errno));
  return result >= 0;
}

}  // namespace

HostPort parse_endpoint(const std::string& text) {
  constexpr std::string_view kScheme = "tcp://";
  if (!text.starts_with(kScheme)) reject("it takes tcp://HOST:PORT, as in tcp://127.0.0.1:31001");
  const std::string address = text.substr(kScheme.size());
  return HostPort::parse(address.starts_with("*:") ? "0.0.0.0" + address.substr(1) : address);
}

ZmqMessage::ZmqMessage(std::span<std::byte> bytes, std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  auto held = std::make_unique<Owner>(std::move(owner));
  const auto drop = [](void* /*data*/, void* hint) { delete static_cast<Owner*>(hint); };
  if (zmq_msg_init_data(&message_, bytes.data(), bytes.size(), drop, held.get()) != 0)
    throw std::bad_alloc();
  std::ignore = held.release();
}

void Socket::check(int result) {
  if (result != 0) fail("ZeroMQ: {}", zmq_strerror(errno));
}

Socket::Handle Socket::open(int type) {
  Handle socket(context_ ? zmq_socket(context_.get(), type) : nullptr, zmq_close);
  const int linger = 0;
  check(socket ? zmq_setsockopt(socket.get(), ZMQ_LINGER, &linger, sizeof linger) : -1);
  return socket;
}

Socket::Socket(int type, int events)
    : context_(zmq_ctx_new(), end_context), socket_(open(type)), monitor_(open(ZMQ_PAIR)) {
  // ZeroMQ's thread would block on a monitor whose queue is full.
  const int unlimited = 0;
  check(zmq_setsockopt(monitor_.get(), ZMQ_RCVHWM, &unlimited, sizeof unlimited));
  check(zmq_socket_monitor(socket_.get(), kMonitorEndpoint, events));
  check(zmq_connect(monitor_.get(), kMonitorEndpoint));
  // Data flows one way, so nothing else would show that a peer has lost power.
  set(ZMQ_TCP_KEEPALIVE, 1);
  set(ZMQ_TCP_KEEPALIVE_IDLE, 5);
  set(ZMQ_TCP_KEEPALIVE_INTVL, 2);
  set(ZMQ_TCP_KEEPALIVE_CNT, 5);
}

// An event that found the monitor closed would block ZeroMQ's thread too.
Socket::~Socket() { zmq_socket_monitor(socket_.get(), nullptr, 0); }

std::string Socket::bind(const std::string& endpoint) {
  set(ZMQ_IPV6, endpoint.find('[') != std::string::npos ? 1 : 0);
  if (zmq_bind(socket_.get(), endpoint.c_str()) != 0)
    reject("cannot listen on {}: {}; change output.stream2", endpoint, zmq_strerror(errno));
  std::array<char, 256> bound{};
  std::size_t size = bound.size();
  check(zmq_getsockopt(socket_.get(), ZMQ_LAST_ENDPOINT, bound.data(), &size));
  return bound.data();
}

void Socket::connect(const std::string& endpoint) {
  set(ZMQ_IPV6, endpoint.find('[') != std::string::npos ? 1 : 0);
  zmq_disconnect(socket_.get(), endpoint.c_str());
  check(zmq_connect(socket_.get(), endpoint.c_str()));
}

bool Socket::send(ZmqMessage& message) {
  return went_through(zmq_msg_send(message.get(), socket_.get(), ZMQ_DONTWAIT));
}

bool Socket::receive(ZmqMessage& message) {
  return went_through(zmq_msg_recv(message.get(), socket_.get(), ZMQ_DONTWAIT));
}

std::optional<Socket::Event> Socket::next_event() {
  // An event's first part has its kind and value, and its second and last has the endpoint.
  for (ZmqMessage part; went_through(zmq_msg_recv(part.get(), monitor_.get(), ZMQ_DONTWAIT));) {
    if (!part.has_more_parts()) continue;
    const std::byte* const at = part.bytes().data();
    return Event{load<std::uint16_t>(at), load<int>(at + sizeof(std::uint16_t))};
  }
  return std::nullopt;
}

void Socket::wait(int ready, Doorbell& doorbell, Duration timeout) {
  // A socket's descriptor signals only changes since its state was last read.
  if ((int_option(socket_.get(), ZMQ_EVENTS) & ready) != 0 ||
      (int_option(monitor_.get(), ZMQ_EVENTS) & ZMQ_POLLIN) != 0) {
    return;
  }
  doorbell.wait(timeout,
                std::array{int_option(socket_.get(), ZMQ_FD), int_option(monitor_.get(), ZMQ_FD)});
}

}  // namespace headrace::stream2
