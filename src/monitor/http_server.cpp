#include "monitor/http_server.hpp"

#include <httplib.h>

#include <csignal>
#include <optional>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "core/task.hpp"

namespace headrace {
namespace {

constexpr std::size_t kHttpThreads = 4;
constexpr std::size_t kMostRequestsWaiting = 64;

/// Older versions of the library cannot bound their queue.
template <typename Pool = httplib::ThreadPool>
httplib::TaskQueue* make_http_threads() {
  if constexpr (std::is_constructible_v<Pool, std::size_t, std::size_t, std::size_t>) {
    return new Pool(kHttpThreads, kHttpThreads, kMostRequestsWaiting);
  } else {
    return new Pool(kHttpThreads);
  }
}

}  // namespace

struct HttpServer::State {
  httplib::Server server;
  std::optional<Task> task;
};

HttpServer::HttpServer(const Address& address, const std::map<std::string, Route>& routes) {
  // The library would ignore SIGPIPE for the whole process, which is not ours.
  struct sigaction users{};
  sigaction(SIGPIPE, nullptr, &users);
  state_ = std::make_unique<State>();
  sigaction(SIGPIPE, &users, nullptr);

  httplib::Server& server = state_->server;
  server.new_task_queue = [] { return make_http_threads(); };
  // Its own choice is SO_REUSEPORT, under which two relays would answer in turns.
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
  const Task& task = state_->task.emplace("hr-http", [&server] {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    server.listen_after_bind();
  });
  // Before that, `stop` would do nothing.
  while (!server.is_running() && !task.done()) std::this_thread::sleep_for(1ms);
}

HttpServer::~HttpServer() { state_->server.stop(); }

std::string HttpServer::authorization_for(const std::string& password) {
  return httplib::make_basic_authentication_header("", password).second;
}

}  // namespace headrace
