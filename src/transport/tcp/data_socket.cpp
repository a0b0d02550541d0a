#include "transport/tcp/data_socket.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "transport/wire/protocol.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

template <typename Value>
void set_option(const FileDescriptor& socket, int level, int name, const Value& value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

void prepare_for_data(const FileDescriptor& socket) {
  const int nonblocking = 0;
  ioctl(socket.get(), FIONBIO, &nonblocking);
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(protocol::kDataSilence / 1ms));
  set_option(socket, SOL_SOCKET, SO_RCVTIMEO, timeval{protocol::kDataSilence / 1s, 0});
  // The protocol has its own ending, so the kernel need not keep what is unsent after a close.
  set_option(socket, SOL_SOCKET, SO_LINGER, linger{1, 0});
}

void wait_until_readable(const FileDescriptor& socket, Duration timeout) {
  pollfd watched{socket.get(), POLLIN, 0};
  poll(&watched, 1, static_cast<int>(std::max<Duration>(timeout, {}) / 1ms) + 1);
}

bool presents(const FileDescriptor& peer, const std::string& secret) {
  wait_until_readable(peer, 100ms);
  std::string presented(secret.size(), '\0');
  return recv(peer.get(), presented.data(), presented.size(), MSG_DONTWAIT) == std::ssize(secret) &&
         same_secret(presented, secret);
}

}  // namespace

DataSocket::DataSocket(Role role, const Address& address)
    : socket_(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (!socket_) fail("cannot open a socket: {}", errno_text());
  if (role == Role::connects) {
    if (connect(socket_.get(), address.data(), address.size()) != 0 && errno != EINPROGRESS)
      fail("cannot connect to {}: {}", address.text(), errno_text());
    prepare_for_data(socket_);
    return;
  }
  // The kernel then holds back peers that send nothing, so they cannot delay the consumer.
  set_option(socket_, IPPROTO_TCP, TCP_DEFER_ACCEPT, static_cast<int>(protocol::kDataSilence / 1s));
  if (bind(socket_.get(), address.data(), address.size()) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    fail("cannot listen on {}: {}", address.host(), errno_text());
  }
}

Address DataSocket::local() const {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&storage), &size);
  return Address(storage);
}

void DataSocket::accept(const std::string& secret, Time deadline) {
  while (now() < deadline) {
    wait_until_readable(socket_, deadline - now());
    FileDescriptor peer(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!peer && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
      fail("cannot accept a connection: {}", errno_text());
    if (!peer || !presents(peer, secret)) continue;
    prepare_for_data(peer);
    const std::scoped_lock lock(mutex_);
    if (shut_) break;
    // This ends the listening even if a forked child has the descriptor too.
    shutdown(socket_.get(), SHUT_RDWR);
    std::swap(socket_, peer);
    return;
  }
  fail("the consumer did not reach {} (does a firewall block such ports?)", local().text());
}

void DataSocket::send(Bytes header, Bytes payload) {
  while (!header.empty() || !payload.empty()) {
    std::array<iovec, 2> parts{{{const_cast<std::byte*>(header.data()), header.size()},
                                {const_cast<std::byte*>(payload.data()), payload.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t result = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (result < 0 && errno != EINTR) fail("{}", errno_text());
    const auto sent = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
    const std::size_t of_header = std::min(sent, header.size());
    header = header.subspan(of_header);
    payload = payload.subspan(sent - of_header);
  }
}

std::size_t DataSocket::receive_some(std::byte* into, std::size_t size) {
  for (;;) {
    const ssize_t received = recv(socket_.get(), into, size, into == nullptr ? MSG_TRUNC : 0);
    if (received > 0) return static_cast<std::size_t>(received);
    if (received == 0) fail("the other end closed it");
    if (errno == EAGAIN) fail("nothing heard for {} s", protocol::kDataSilence / 1s);
    if (errno != EINTR) fail("{}", errno_text());
  }
}

void DataSocket::receive(std::span<std::byte> into) {
  while (!into.empty()) into = into.subspan(receive_some(into.data(), into.size()));
}

void DataSocket::shut() {
  const std::scoped_lock lock(mutex_);
  shut_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
}

}  // namespace headrace
