// The little of HTTP/1.1 (RFC 9112) that the relay's servers need, with one request for each
// connection.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace headrace {

struct HttpRequest {
  std::string method;
  /// The target, without its host and its query.
  std::string path;
  std::string query;
  /// Names are in lower case. The values of a repeated header are joined with commas.
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;

  /// The length of the request's head with its empty line, or nothing if that line has not come.
  static std::optional<std::size_t> head_size(std::string_view text);
  /// Returns nothing if the text does not start with a request line.
  static std::optional<HttpRequest> parse(std::string_view text);

  /// Returns an empty text if the header is absent.
  [[nodiscard]] std::string header(std::string_view name) const;
};

struct HttpAnswer {
  std::string content_type;
  std::string body;
  int status = 200;
  /// Further headers, each ending in CRLF. They must hold no text of the client's.
  std::string headers{};

  /// The status line and the headers, up to and including the empty line.
  [[nodiscard]] std::string head() const;
};

/// The Authorization header that `curl -u :PASSWORD` sends.
std::string basic_authorization(const std::string& password);

}  // namespace headrace
