#include "tools/cli/service_manager.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "core/fail.hpp"
#include "core/file_descriptor.hpp"
#include "core/log.hpp"

namespace headrace::cli {

void notify_service_manager(std::string_view state) {
  const char* const variable = secure_getenv("NOTIFY_SOCKET");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name.empty()) return;
  sockaddr_un address{AF_UNIX, {}};
  if ((name[0] != '/' && name[0] != '@') || name.size() >= sizeof address.sun_path)
    return log::warn("cannot send {}: NOTIFY_SOCKET, {}, does not name a Unix socket", state, name);
  name.copy(address.sun_path, name.size());
  // An abstract name begins with a NUL, and its length is part of it.
  if (name[0] == '@') address.sun_path[0] = '\0';
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  const FileDescriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  // The manager's queue may be full for a moment while the machine boots.
  const timeval patience{5, 0};
  if (!sender ||
      setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
      sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address), size) < 0)
    log::warn("cannot send {} to NOTIFY_SOCKET, {}: {}", state, name, errno_text());
}

}  // namespace headrace::cli
