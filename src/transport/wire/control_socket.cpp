#include "transport/wire/control_socket.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr std::array<char, 4> kMagic{'H', 'D', 'R', 'C'};
constexpr std::size_t kHeaderBytes = kMagic.size() + sizeof(std::uint32_t);
constexpr std::uint32_t kLargestMessage = 4096;

FileDescriptor stream_socket(const Address& address) {
  return FileDescriptor(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Address bound_address(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  getsockname(socket, reinterpret_cast<sockaddr*>(&storage), &size);
  return Address(storage);
}

}  // namespace

ControlSocket ControlSocket::to(const Address& relay) {
  ControlSocket control(stream_socket(relay), relay);
  if (!control.socket_ && (errno == EMFILE || errno == ENFILE)) {
    control.failure_ = "this process has no file descriptor left; raise `ulimit -n`";
  } else if (!control.socket_ ||
             (connect(control.fd(), relay.data(), relay.size()) != 0 && errno != EINPROGRESS)) {
    control.failure_ = errno_text();
  } else if (const Address own = control.local();
             own.same_host(relay) && own.port() == relay.port()) {
    // The relay is not listening, and the kernel gave this end the relay's port, so the socket has
    // connected to itself. Closing it with a reset frees the port at once.
    const linger reset{1, 0};
    setsockopt(control.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    control.failure_ = errno_text(ECONNREFUSED);
  }
  return control;
}

Address ControlSocket::local() const { return bound_address(fd()); }

void ControlSocket::send(const protocol::Message& message) {
  std::vector<std::byte> bytes = protocol::encode(message);
  const auto size = static_cast<std::uint32_t>(bytes.size());
  bytes.insert(bytes.begin(), kHeaderBytes, {});
  std::memcpy(bytes.data(), kMagic.data(), kMagic.size());
  std::memcpy(&bytes[kMagic.size()], &size, sizeof size);
  // A handshake's messages all fit in the smallest socket buffer, so no write is partial.
  if (::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0 && !failure_) {
    failure_ = errno_text();
  }
}

bool ControlSocket::read_up_to(std::size_t size) {
  const std::size_t had = received_.size();
  if (had >= size) return true;
  received_.resize(size);
  const ssize_t got = recv(fd(), &received_[had], size - had, 0);
  if (got == 0) failure_ = "it closed the connection";
  if (got < 0 && errno != EAGAIN && errno != EINTR) failure_ = errno_text();
  received_.resize(had + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  return received_.size() == size;
}

std::optional<protocol::Message> ControlSocket::receive() {
  if (failure_ || !read_up_to(kHeaderBytes)) return std::nullopt;
  try {
    if (std::memcmp(received_.data(), kMagic.data(), kMagic.size()) != 0) {
      fail("it does not speak Headrace's protocol");
    }
    const auto size = load<std::uint32_t>(&received_[kMagic.size()]);
    if (size > kLargestMessage) {
      fail("its header announces {} bytes, and {} is the most", size, kLargestMessage);
    }
    if (!read_up_to(kHeaderBytes + size)) return std::nullopt;
    const std::vector<std::byte> whole = std::exchange(received_, {});
    return protocol::decode(std::span(whole).subspan(kHeaderBytes));
  } catch (const Error& error) {
    failure_ = error.what();
    return std::nullopt;
  }
}

ControlListener::ControlListener(const Address& address) : socket_(stream_socket(address)) {
  const int on = 1;
  // SO_REUSEADDR lets a restarted relay bind at once. IPV6_V6ONLY is set because UCX cannot serve
  // IPv4 and IPv6 together.
  const bool bound =
      socket_ && setsockopt(fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
      (!address.is_v6() || setsockopt(fd(), IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0) &&
      bind(fd(), address.data(), address.size()) == 0 && listen(fd(), SOMAXCONN) == 0;
  if (const int error = errno; !bound) {
    reject("cannot listen on {}: {}", address.text(),
           error == EADDRINUSE
               ? "the port is in use; stop what has it (`ss -tlpn`), or change output.listen"
               : fmt::format("{}; output.listen needs an address of this machine (`ip address`), "
                             "and a port above 1023",
                             errno_text(error)));
  }
  address_ = bound_address(fd());
}

std::optional<ControlSocket> ControlListener::accept() {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  FileDescriptor socket(
      accept4(fd(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket) return ControlSocket(std::move(socket), Address(peer));
  if (errno == EMFILE || errno == ENFILE) fail("{}; raise `ulimit -n`", errno_text());
  return std::nullopt;
}

}  // namespace headrace
