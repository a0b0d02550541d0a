#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "core/address.hpp"
#include "core/clock.hpp"
#include "core/file_descriptor.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "monitor/http_message.hpp"

namespace headrace {

/// An answer that may not be there yet. Its client costs a socket, and no thread.
struct DeferredAnswer {
  Time due;
  /// The server calls this at once, after each wake, and at `due`, until it returns an answer. Its
  /// argument is true from `due` on, and once the client or the server is leaving.
  std::function<std::optional<HttpAnswer>(bool)> answer;
};

using HttpOutcome = std::variant<HttpAnswer, DeferredAnswer>;

/// What a server offers. Its functions run on the server's thread, so they must not block.
struct HttpService {
  /// The pipeline key that messages name.
  std::string key;
  std::string thread_name;
  /// Clients that wait for a deferred answer are not counted, so `handle` has to limit those.
  std::size_t max_clients;
  /// With 0, bodies are ignored.
  std::size_t max_body;
  std::function<HttpOutcome(const HttpRequest&)> handle;
  /// Words the server's own refusals, from a status and a reason.
  std::function<HttpAnswer(int, const std::string&)> refusal;
};

/// Answers requests on one thread, which never waits for a client. A slow client holds only a
/// socket, and loses that when a new client needs the room.
class HttpServer {
 public:
  /// A handler of GET and HEAD, which is given the request's Authorization header.
  using Route = std::function<HttpAnswer(const std::string&)>;

  /// Throws Error if it cannot listen there.
  HttpServer(const Address& address, HttpService service);
  /// Makes the read-only server of `output.metrics`.
  HttpServer(const Address& address, std::map<std::string, Route> routes);
  HttpServer(HttpServer&&) = delete;
  ~HttpServer();

  [[nodiscard]] const Address& address() const { return address_; }
  /// Returns a function that makes the server try its deferred answers again. Any thread may call
  /// that, even after the server has gone.
  [[nodiscard]] std::function<void()> waker() const;

 private:
  struct Client {
    /// An answered client is read until it closes. Closing with its bytes unread would reset the
    /// connection, which could cost it the answer.
    enum class Phase : std::uint8_t { asking, waiting, receiving, answered, gone };

    FileDescriptor socket;
    Time deadline;
    Phase phase = Phase::asking;
    std::string text{};  ///< The request's head, then its body, and then the answer.
    std::size_t sent = 0;
    std::optional<HttpRequest> request{};
    std::size_t body_size = 0;
    decltype(DeferredAnswer::answer) deferred{};
    bool is_due = false;
    bool has_hung_up = false;
  };

  void serve();
  void serve_once();
  void accept_clients();
  [[nodiscard]] std::size_t evictable() const;
  void evict_one();
  /// Does all that can be done for a client without waiting.
  void advance(Client& client) const;
  /// Handles the request if all of it has come.
  void take_request(Client& client) const;
  /// Notes the size of the body, or refuses the request and returns false.
  bool expect_body(Client& client, const HttpRequest& request) const;
  void refuse(Client& client, int status, const std::string& why) const;
  static void try_deferred(Client& client, bool due);
  static void begin_answer(Client& client, const HttpAnswer& answer);
  static void send_more(Client& client);

  HttpService service_;
  FileDescriptor listener_;
  std::shared_ptr<const FileDescriptor> wake_;
  Address address_;
  std::list<Client> clients_;  // The oldest comes first.
  Time accept_after_;
  log::Throttle failures_{log::Logger(), 1, 60s};
  std::atomic<bool> stopping_{false};
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
