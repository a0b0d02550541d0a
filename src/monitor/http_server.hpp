#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/address.hpp"

namespace headrace {

/// Answers GET requests, on a few threads of its own.
class HttpServer {
 public:
  struct Answer {
    std::string content_type;
    std::string body;
    int status = 200;
  };
  /// A handler, which is given the request's Authorization header.
  using Route = std::function<Answer(const std::string&)>;

  /// Throws Error if it cannot listen there.
  HttpServer(const Address& address, const std::map<std::string, Route>& routes);
  ~HttpServer();

  [[nodiscard]] const Address& address() const { return address_; }
  /// The Authorization header that `curl -u :PASSWORD` sends.
  static std::string authorization_for(const std::string& password);

 private:
  struct State;
  std::unique_ptr<State> state_;
  Address address_;
};

}  // namespace headrace
