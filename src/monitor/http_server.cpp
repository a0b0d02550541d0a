#include "monitor/http_server.hpp"

#include <fcntl.h>
#include <httplib.h>

#include <csignal>
#include <filesystem>
#include <optional>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "core/file_descriptor.hpp"
#include "core/thread.hpp"

namespace headrace {
namespace {

// Each client occupies a thread, however slowly it sends its request.
constexpr std::size_t kMaxHttpThreads = 32;
constexpr std::size_t kMaxRequestsWaiting = 64;

/// Older versions of the library cannot bound their queue, or start threads as needed.
template <typename Pool = httplib::ThreadPool>
httplib::TaskQueue* make_http_threads() {
  if constexpr (std::is_constructible_v<Pool, std::size_t, std::size_t, std::size_t>) {
    return new Pool(2, kMaxHttpThreads, kMaxRequestsWaiting);
  } else {
    return new Pool(kMaxHttpThreads);
  }
}

/// cpp-httplib waits for its clients when it stops, does not expose their sockets, and has no
/// deadline for a whole request. A client that sent a byte now and then would keep the relay from
/// ending, so this finds the server's sockets among the process's own and shuts them down.
void disconnect_clients(const Address& served) {
  const bool any_host = !served.same_host(served.as_destination());
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (!entry.is_socket(ignored)) continue;  // Closing a copy of a file would drop its locks.
    // A duplicate still refers to this socket if another thread closes and reuses the number.
    const FileDescriptor socket(fcntl(std::stoi(entry.path().filename()), F_DUPFD_CLOEXEC, 0));
    int protocol = 0;
    sockaddr_storage local{};
    socklen_t size = sizeof protocol;
    getsockopt(socket.get(), SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
    size = sizeof local;
    if (protocol != IPPROTO_TCP ||
        getsockname(socket.get(), reinterpret_cast<sockaddr*>(&local), &size) != 0)
      continue;
    const Address address(local);
    if (address.port() == served.port() && address.family() == served.family() &&
        (any_host || address.same_host(served)))
      shutdown(socket.get(), SHUT_RDWR);
  }
}

}  // namespace

struct HttpServer::State {
  httplib::Server server;
  std::optional<NamedThread> thread;
};

HttpServer::HttpServer(const Address& address, const std::map<std::string, Route>& routes) {
  // cpp-httplib ignores SIGPIPE for the whole process, which may be the user's, so that is undone.
  struct sigaction previous{};
  sigaction(SIGPIPE, nullptr, &previous);
  state_ = std::make_unique<State>();
  sigaction(SIGPIPE, &previous, nullptr);

  httplib::Server& server = state_->server;
  server.new_task_queue = [] { return make_http_threads(); };
  // cpp-httplib would set SO_REUSEPORT, under which two relays could share a port and answer in
  // turns.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(1);
  server.set_read_timeout(1, 0);
  server.set_write_timeout(1, 0);
  server.set_payload_max_length(1024);
  server.set_default_headers({{"Cache-Control", "no-store"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Content-Security-Policy",
                               "default-src 'self'; style-src 'unsafe-inline'; img-src data:"}});
  for (const auto& entry : routes) {
    server.Get(entry.first, [route = entry.second](const httplib::Request& request,
                                                   httplib::Response& response) {
      const Answer answer = route(request.get_header_value("Authorization"));
      response.status = answer.status;
      response.set_content(answer.body, answer.content_type);
    });
  }
  int port = address.port();
  if (port == 0) {
    port = server.bind_to_any_port(address.host());
  } else if (!server.bind_to_port(address.host(), port)) {
    port = -1;
  }
  if (port < 0) {
    const std::string cause = errno_text();
    fail("cannot serve output.metrics on {}: {}; choose another address, or port 0 for a free one",
         address.text(), cause);
  }
  address_ = address.with_port(static_cast<std::uint16_t>(port));
  const NamedThread& thread = state_->thread.emplace("hr-http", [&server] {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    server.listen_after_bind();
  });
  // `stop` does nothing until the server is running, so the constructor waits for that.
  while (!server.is_running() && !thread.done()) std::this_thread::sleep_for(1ms);
}

HttpServer::~HttpServer() {
  state_->server.stop();
  disconnect_clients(address_);
}

std::string HttpServer::authorization_for(const std::string& password) {
  return httplib::make_basic_authentication_header("", password).second;
}

}  // namespace headrace
