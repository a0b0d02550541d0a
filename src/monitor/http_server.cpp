#include "monitor/http_server.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxHeadBytes = 32 * kKiB;
constexpr Duration kTimeToAsk = 10s;
constexpr Duration kTimeToReceive = 60s;

void set_number(const FileDescriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

HttpAnswer refuse_in_plain_text(int status, const std::string& why) {
  return {"text/plain", why + ".\n", status};
}

HttpService read_only_service(std::map<std::string, HttpServer::Route> routes) {
  const auto handle = [routes = std::move(routes)](const HttpRequest& request) -> HttpOutcome {
    if (request.method != "GET" && request.method != "HEAD") {
      return HttpAnswer{"text/plain", "Everything here is read-only; use GET.\n", 405,
                        "Allow: GET, HEAD\r\n"};
    }
    const auto route = routes.find(request.path);
    if (route == routes.end()) return refuse_in_plain_text(404, "Try /, /metrics or /health");
    return route->second(request.header("authorization"));
  };
  return {"output.metrics", "hr-http", 64, 0, handle, refuse_in_plain_text};
}

}  // namespace

HttpServer::HttpServer(const Address& address, std::map<std::string, Route> routes)
    : HttpServer(address, read_only_service(std::move(routes))) {}

HttpServer::HttpServer(const Address& address, HttpService service)
    : service_(std::move(service)),
      listener_(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
      wake_(std::make_shared<FileDescriptor>(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
  if (!listener_ || !*wake_)
    fail("cannot serve {} on {}: {}", service_.key, address.text(), errno_text());
  set_number(listener_, IPPROTO_TCP, TCP_NODELAY, 1);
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
    fail("cannot serve {} on {}: {}; choose another address, or port 0 for a free one",
         service_.key, address.text(), cause);
  }
  address_ = Address(bound);
  thread_.emplace(service_.thread_name, [this] { serve(); });
}

HttpServer::~HttpServer() {
  stopping_ = true;
  eventfd_write(wake_->get(), 1);
}

std::function<void()> HttpServer::waker() const {
  return [wake = wake_] { eventfd_write(wake->get(), 1); };
}

void HttpServer::serve() {
  while (!stopping_) {
    try {
      serve_once();
    } catch (const std::exception& error) {
      failures_.warn("{} cannot answer for now: {}", service_.key, error.what());
      clients_.clear();
      accept_after_ = now() + 100ms;
    }
  }
  for (Client& client : clients_) {
    if (client.phase == Client::Phase::waiting) try_deferred(client, true);
  }
}

void HttpServer::serve_once() {
  using Phase = Client::Phase;
  const bool accepts = now() >= accept_after_;
  Time until = now() + (accepts ? 1s : 100ms);
  std::vector<pollfd> watched{{wake_->get(), POLLIN, 0},
                              {accepts ? listener_.get() : -1, POLLIN, 0}};
  for (const Client& client : clients_) {
    const bool ignored = client.phase == Phase::waiting && client.has_hung_up;
    watched.push_back({ignored ? -1 : client.socket.get(),
                       static_cast<short>(client.phase == Phase::receiving ? POLLOUT : POLLIN), 0});
    until = std::min(until, client.deadline);
  }
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(until - now());
  if (poll(watched.data(), watched.size(), static_cast<int>(std::max(timeout, 0ms).count())) < 0 &&
      errno != EINTR)
    std::this_thread::sleep_for(100ms);
  eventfd_t wakes = 0;
  if (watched[0].revents != 0) eventfd_read(wake_->get(), &wakes);
  const Time time = now();
  auto events = watched.begin() + 2;
  for (Client& client : clients_) {
    if ((events++)->revents != 0) advance(client);
    if (client.phase != Phase::waiting) continue;
    if (time >= client.deadline) {
      // If the answer is still not there, only a wake can bring it.
      client.deadline = Time::max();
      client.is_due = true;
    } else if (wakes == 0) {
      continue;
    }
    try_deferred(client, client.is_due);
  }
  clients_.remove_if([time](const Client& client) {
    return client.phase == Phase::gone ||
           (client.phase != Phase::waiting && time > client.deadline);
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
      if (evictable() > 0) return evict_one();
      accept_after_ = now() + 100ms;
      return failures_.warn(
          "{} cannot answer for now: {}; if that is the limit on open files, raise `ulimit -n`",
          service_.key, errno_text());
    }
    advance(clients_.emplace_back(Client{std::move(socket), now() + kTimeToAsk}));
    if (evictable() > service_.max_clients) evict_one();
  }
}

std::size_t HttpServer::evictable() const {
  return clients_.size() - static_cast<std::size_t>(std::ranges::count(
                               clients_, Client::Phase::waiting, &Client::phase));
}

void HttpServer::evict_one() {
  // The oldest client of the most crowded phase goes, so that those who are slow to ask do not push
  // out one who is receiving, nor the reverse.
  std::array<std::size_t, 5> counts{};
  for (const Client& client : clients_) ++counts.at(static_cast<std::size_t>(client.phase));
  counts[static_cast<std::size_t>(Client::Phase::waiting)] = 0;
  const auto crowded =
      static_cast<Client::Phase>(std::ranges::max_element(counts) - counts.begin());
  clients_.erase(std::ranges::find(clients_, crowded, &Client::phase));
}

void HttpServer::advance(Client& client) const {
  using Phase = Client::Phase;
  if (client.phase == Phase::receiving) return send_more(client);
  std::array<char, kMaxHeadBytes> bytes{};
  const ssize_t size = recv(client.socket.get(), bytes.data(), bytes.size(), 0);
  if (size > 0 && client.phase == Phase::asking) {
    client.text.append(bytes.data(), static_cast<std::size_t>(size));
    take_request(client);
  } else if (size == 0 || (size < 0 && !would_block())) {
    // A client that has closed only its own direction still wants an answer, so it gets one as soon
    // as there is any.
    client.has_hung_up = true;
    client.deadline = now();
    if (client.phase != Phase::waiting) client.phase = Phase::gone;
  }
}

void HttpServer::take_request(Client& client) const {
  if (!client.request) {
    const auto size =
        HttpRequest::head_size(std::string_view(client.text).substr(0, kMaxHeadBytes));
    if (!size && client.text.size() < kMaxHeadBytes) return;
    client.request = HttpRequest::parse(client.text);
    if (!size) return refuse(client, 431, "A request's headers may have 32 KiB at most");
    if (!client.request) return refuse(client, 400, "That is not an HTTP/1 request");
    client.text.erase(0, *size);
    if (service_.max_body > 0 && !expect_body(client, *client.request)) return;
  }
  if (!client.request || client.text.size() < client.body_size) return;
  client.request->body = client.text.substr(0, client.body_size);
  HttpOutcome outcome = service_.handle(*client.request);
  if (const auto* answer = std::get_if<HttpAnswer>(&outcome)) return begin_answer(client, *answer);
  auto& [due, answer] = std::get<DeferredAnswer>(outcome);
  client.phase = Client::Phase::waiting;
  client.deadline = due;
  client.deferred = std::move(answer);
  try_deferred(client, false);
}

bool HttpServer::expect_body(Client& client, const HttpRequest& request) const {
  const std::string length =
      request.headers.contains("content-length") ? request.header("content-length") : "0";
  const char* const end = length.data() + length.size();
  const auto [rest, error] = std::from_chars(length.data(), end, client.body_size);
  if (request.headers.contains("transfer-encoding")) {
    refuse(client, 411, "A body cannot come in chunks; send it whole, with Content-Length");
  } else if (error == std::errc::invalid_argument || rest != end) {
    refuse(client, 400, "Content-Length must be one whole number");
  } else if (error != std::errc() || client.body_size > service_.max_body) {
    refuse(client, 413,
           fmt::format("A request's body may have {} at most", format_size(service_.max_body)));
  } else if (client.text.size() < client.body_size &&
             lower_case(request.header("expect")) == "100-continue") {
    // The socket's buffer is empty, so it takes all of this.
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    send(client.socket.get(), kContinue.data(), kContinue.size(), MSG_NOSIGNAL);
  }
  return client.phase == Client::Phase::asking;
}

void HttpServer::refuse(Client& client, int status, const std::string& why) const {
  begin_answer(client, service_.refusal(status, why));
}

void HttpServer::try_deferred(Client& client, bool due) {
  if (const auto answer = client.deferred(due)) begin_answer(client, *answer);
}

void HttpServer::begin_answer(Client& client, const HttpAnswer& answer) {
  client.text = answer.head();
  if (!client.request || client.request->method != "HEAD") client.text += answer.body;
  client.request.reset();
  client.deferred = nullptr;
  client.phase = Client::Phase::receiving;
  client.deadline = now() + kTimeToReceive;
  send_more(client);
}

void HttpServer::send_more(Client& client) {
  const ssize_t size = send(client.socket.get(), &client.text[client.sent],
                            client.text.size() - client.sent, MSG_NOSIGNAL);
  if (size < 0 && !would_block()) client.phase = Client::Phase::gone;
  if (size < 0) return;
  client.sent += static_cast<std::size_t>(size);
  if (client.sent < client.text.size()) return;
  shutdown(client.socket.get(), SHUT_WR);
  std::string().swap(client.text);
  client.phase = Client::Phase::answered;
}

}  // namespace headrace
