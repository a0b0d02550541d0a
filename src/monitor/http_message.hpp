// The little of HTTP/1.1 (RFC 9112) that a read-only server needs, with one request for each
// connection.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace headrace {

struct HttpRequest {
  std::string method;
  /// The target, without its host and its query.
  std::string path;
  std::string authorization;

  /// Whether the text has the empty line that ends a request's head.
  static bool is_whole(std::string_view text);
  /// Returns nothing if the text does not start with a request line.
  static std::optional<HttpRequest> parse(std::string_view text);
};

struct HttpAnswer {
  std::string content_type;
  std::string body;
  int status = 200;

  /// The status line and the headers, up to and including the empty line.
  [[nodiscard]] std::string head() const;
};

/// The Authorization header that `curl -u :PASSWORD` sends.
std::string basic_authorization(const std::string& password);

}  // namespace headrace
