#include "monitor/http_message.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <strings.h>

#include <algorithm>
#include <vector>

namespace headrace {
namespace {

/// Removes the text up to the separator, and the separator, and returns that text.
std::string_view cut_at(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string_view reason_for(int status) {
  switch (status) {
    case 200:
      return "OK";
    case 403:
      return "Forbidden";
    case 404:
      return "Not Found";
    case 405:
      return "Method Not Allowed";
    case 431:
      return "Request Header Fields Too Large";
    case 503:
      return "Service Unavailable";
    default:
      return "Bad Request";
  }
}

}  // namespace

bool HttpRequest::is_whole(std::string_view text) {
  return text.find("\n\r\n") != std::string_view::npos ||
         text.find("\n\n") != std::string_view::npos;
}

std::optional<HttpRequest> HttpRequest::parse(std::string_view text) {
  std::string_view line = without_blanks(cut_at(text, '\n'));
  HttpRequest request;
  request.method = cut_at(line, ' ');
  std::string_view target = cut_at(line, ' ');
  if (!line.starts_with("HTTP/1.")) return std::nullopt;
  if (constexpr std::string_view kScheme = "http://"; target.starts_with(kScheme))
    target.remove_prefix(std::min(target.find('/', kScheme.size()), target.size()));
  request.path = target.empty() ? "/" : cut_at(target, '?');
  while (!(line = without_blanks(cut_at(text, '\n'))).empty()) {
    if (strcasecmp(std::string(cut_at(line, ':')).c_str(), "Authorization") == 0)
      request.authorization = without_blanks(line);
  }
  return request;
}

std::string HttpAnswer::head() const {
  return fmt::format(
      "HTTP/1.1 {} {}\r\n"
      "Content-Type: {}\r\n"
      "Content-Length: {}\r\n"
      "Allow: GET, HEAD\r\n"
      "Connection: close\r\n"
      "Cache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n"
      "Content-Security-Policy: default-src 'self'; style-src 'unsafe-inline'; img-src data:\r\n"
      "\r\n",
      status, reason_for(status), content_type, body.size());
}

std::string basic_authorization(const std::string& password) {
  const std::string credentials = ":" + password;
  std::vector<unsigned char> encoded(2 * credentials.size() + 4);
  const int size =
      EVP_EncodeBlock(encoded.data(), reinterpret_cast<const unsigned char*>(credentials.data()),
                      static_cast<int>(credentials.size()));
  return "Basic " + std::string(encoded.begin(), encoded.begin() + size);
}

}  // namespace headrace
