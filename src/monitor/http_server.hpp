#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "core/address.hpp"
#include "core/clock.hpp"
#include "core/file_descriptor.hpp"
#include "core/thread.hpp"
#include "monitor/http_message.hpp"

namespace headrace {

/// Answers GET and HEAD requests on one thread, which never waits for a client. A slow client holds
/// only a socket, and loses that when a new client needs the room.
class HttpServer {
 public:
  /// A handler, which is given the request's Authorization header. It must not block.
  using Route = std::function<HttpAnswer(const std::string&)>;

  /// Throws Error if it cannot listen there.
  HttpServer(const Address& address, std::map<std::string, Route> routes);
  HttpServer(HttpServer&&) = delete;
  ~HttpServer();

  [[nodiscard]] const Address& address() const { return address_; }

 private:
  struct Client {
    /// An answered client is read until it closes. Closing with its bytes unread would reset the
    /// connection, which could cost it the answer.
    enum class Phase : std::uint8_t { asking, receiving, answered, gone };

    FileDescriptor socket;
    Time deadline;
    Phase phase = Phase::asking;
    std::string text;  ///< The request, and then the answer.
    std::size_t sent = 0;
  };

  void serve();
  void serve_once();
  void accept_clients();
  void evict_one();
  /// Does all that can be done for a client without waiting.
  void advance(Client& client) const;
  [[nodiscard]] std::string answer(const std::string& text) const;

  std::map<std::string, Route> routes_;
  FileDescriptor listener_;
  FileDescriptor wake_;
  Address address_;
  std::list<Client> clients_;  // The oldest comes first.
  Time accept_after_;
  std::atomic<bool> stopping_{false};
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
