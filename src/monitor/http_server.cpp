#include "monitor/http_server.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/log.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxHttpClients = 64;
constexpr std::size_t kMaxRequestBytes = std::size_t{32} * 1024;
constexpr Duration kTimeToAsk = 10s;
constexpr Duration kTimeToReceive = 60s;

void set_number(const FileDescriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

HttpServer::HttpServer(const Address& address, std::map<std::string, Route> routes)
    : routes_(std::move(routes)),
      listener_(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
      wake_(eventfd(0, EFD_CLOEXEC)) {
  if (!listener_ || !wake_)
    fail("cannot serve output.metrics on {}: {}", address.text(), errno_text());
  set_number(listener_, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.is_v6()) set_number(listener_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // The kernel keeps a connection until its first bytes come. Idle clients then take no room, and
  // most others are answered as they are accepted, before anyone can take their room.
  set_number(listener_, IPPROTO_TCP, TCP_DEFER_ACCEPT, static_cast<int>(kTimeToAsk / 1s));
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  if (bind(listener_.get(), address.data(), address.size()) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0 ||
      getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    const std::string cause = errno_text();
    fail("cannot serve output.metrics on {}: {}; choose another address, or port 0 for a free one",
         address.text(), cause);
  }
  address_ = Address(bound);
  thread_.emplace("hr-http", [this] { serve(); });
}

HttpServer::~HttpServer() {
  stopping_ = true;
  eventfd_write(wake_.get(), 1);
}

void HttpServer::serve() {
  log::Throttle failures(log::Logger(), 1, 60s);
  while (!stopping_) {
    try {
      serve_once();
    } catch (const std::exception& error) {
      failures.warn("output.metrics cannot answer for now: {}", error.what());
      clients_.clear();
      accept_after_ = now() + 100ms;
    }
  }
}

void HttpServer::serve_once() {
  const bool accepts = now() >= accept_after_;
  std::vector<pollfd> watched{{wake_.get(), POLLIN, 0},
                              {accepts ? listener_.get() : -1, POLLIN, 0}};
  for (const Client& client : clients_) {
    const bool receiving = client.phase == Client::Phase::receiving;
    watched.push_back({client.socket.get(), static_cast<short>(receiving ? POLLOUT : POLLIN), 0});
  }
  if (poll(watched.data(), watched.size(), accepts ? 1000 : 100) < 0 && errno != EINTR)
    std::this_thread::sleep_for(100ms);
  auto events = watched.begin() + 2;
  for (Client& client : clients_) {
    if ((events++)->revents != 0) advance(client);
  }
  clients_.remove_if([time = now()](const Client& client) {
    return client.phase == Client::Phase::gone || time > client.deadline;
  });
  if (watched[1].revents != 0) accept_clients();
}

void HttpServer::accept_clients() {
  // A few at a time, so that a flood of new clients leaves a turn for the others.
  for (int left = 8; left > 0; --left) {
    FileDescriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS) return;
      // The kernel reports this even if nobody waits, so only the first try is believed.
      if (left != 8) return;
      if (clients_.empty())
        fail("{}; if that is the limit on open files, raise `ulimit -n`", errno_text());
      return evict_one();
    }
    advance(clients_.emplace_back(Client{std::move(socket), now() + kTimeToAsk}));
    if (clients_.size() > kMaxHttpClients) evict_one();
  }
}

void HttpServer::evict_one() {
  // The oldest client of the most crowded phase goes, so that those who are slow to ask do not push
  // out one who is receiving, nor the reverse.
  std::array<std::size_t, 4> counts{};
  for (const Client& client : clients_) ++counts.at(static_cast<std::size_t>(client.phase));
  const auto crowded =
      static_cast<Client::Phase>(std::ranges::max_element(counts) - counts.begin());
  clients_.erase(std::ranges::find(clients_, crowded, &Client::phase));
}

void HttpServer::advance(Client& client) const {
  using Phase = Client::Phase;
  if (client.phase != Phase::receiving) {
    std::array<char, kMaxRequestBytes> bytes{};
    const ssize_t size = recv(client.socket.get(), bytes.data(), bytes.size(), 0);
    if (size == 0 || (size < 0 && !would_block())) client.phase = Phase::gone;
    if (size <= 0 || client.phase != Phase::asking) return;
    client.text.append(bytes.data(), static_cast<std::size_t>(size));
    if (client.text.size() < kMaxRequestBytes && !HttpRequest::is_whole(client.text)) return;
    client.text = answer(client.text);
    client.phase = Phase::receiving;
    client.deadline = now() + kTimeToReceive;
  }
  const ssize_t size = send(client.socket.get(), &client.text[client.sent],
                            client.text.size() - client.sent, MSG_NOSIGNAL);
  if (size < 0 && !would_block()) client.phase = Phase::gone;
  if (size < 0) return;
  client.sent += static_cast<std::size_t>(size);
  if (client.sent < client.text.size()) return;
  shutdown(client.socket.get(), SHUT_WR);
  std::string().swap(client.text);
  client.phase = Phase::answered;
}

std::string HttpServer::answer(const std::string& text) const {
  const auto request = HttpRequest::parse(text);
  const HttpAnswer answer = [&]() -> HttpAnswer {
    if (!HttpRequest::is_whole(std::string_view(text).substr(0, kMaxRequestBytes)))
      return {"text/plain", "A request may have 32 KiB at most.\n", 431};
    if (!request) return {"text/plain", "That is not an HTTP/1 request.\n", 400};
    if (request->method != "GET" && request->method != "HEAD")
      return {"text/plain", "Everything here is read-only; use GET.\n", 405};
    const auto route = routes_.find(request->path);
    if (route == routes_.end()) return {"text/plain", "Try /, /metrics or /health.\n", 404};
    return route->second(request->authorization);
  }();
  return request && request->method == "HEAD" ? answer.head() : answer.head() + answer.body;
}

}  // namespace headrace
