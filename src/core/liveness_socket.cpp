#include "core/liveness_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <random>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

/// A name in the abstract namespace leaves no file behind.
int with_name(int (*call)(int, const sockaddr*, socklen_t), int socket, const std::string& name) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t size = ("headrace-" + name).copy(address.sun_path + 1, 64);
  return call(socket, reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size));
}

FileDescriptor local_socket() {
  return FileDescriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

}  // namespace

LivenessSocket::LivenessSocket() : socket_(local_socket()) {
  std::random_device random;
  name_ = fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
  if (!socket_ || with_name(bind, socket_.get(), name_) != 0) {
    fail("cannot open a Unix socket: {}; raise `ulimit -n`", errno_text());
  }
}

bool LivenessSocket::is_alive(const std::string& name) {
  const FileDescriptor probe = local_socket();
  return !probe || with_name(connect, probe.get(), name) == 0 || errno != ECONNREFUSED;
}

void LivenessSocket::revoke() {
  // A datagram socket that is connected lets no socket but its peer connect to it.
  with_name(connect, socket_.get(), name_);
}

LivenessProbe::LivenessProbe(std::string name) : name_(std::move(name)), socket_(local_socket()) {
  if (!socket_) fail("cannot open a Unix socket: {}; raise `ulimit -n`", errno_text());
  if (!confirms()) fail("cannot reach the other end's Unix socket: {}", errno_text());
}

bool LivenessProbe::confirms() const { return with_name(connect, socket_.get(), name_) == 0; }

}  // namespace headrace
