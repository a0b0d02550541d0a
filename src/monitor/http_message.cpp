#include "monitor/http_message.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/names.hpp"

namespace headrace {
namespace {

/// Removes the text up to the separator, and the separator, and returns that text.
std::string_view cut_at(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

std::string_view reason_for(int status) {
  constexpr std::array<std::pair<int, std::string_view>, 14> kReasons{{
      {200, "OK"},
      {201, "Created"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {409, "Conflict"},
      {411, "Length Required"},
      {413, "Content Too Large"},
      {415, "Unsupported Media Type"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {503, "Service Unavailable"},
  }};
  for (const auto& [known, reason] : kReasons) {
    if (known == status) return reason;
  }
  return "Bad Request";
}

}  // namespace

std::optional<std::size_t> HttpRequest::head_size(std::string_view text) {
  const std::size_t last_line_end = std::min(text.find("\n\r\n"), text.find("\n\n"));
  if (last_line_end == std::string_view::npos) return std::nullopt;
  return text.find('\n', last_line_end + 1) + 1;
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
  request.query = target;
  while (!(line = without_blanks(cut_at(text, '\n'))).empty()) {
    const auto [header, is_new] =
        request.headers.try_emplace(lower_case(without_blanks(cut_at(line, ':'))));
    header->second.append(is_new ? "" : ", ").append(without_blanks(line));
  }
  return request;
}

std::string HttpRequest::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpAnswer::head() const {
  return fmt::format(
      "HTTP/1.1 {} {}\r\n"
      "Content-Type: {}\r\n"
      "Content-Length: {}\r\n"
      "{}"
      "Connection: close\r\n"
      "Cache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n"
      "Content-Security-Policy: default-src 'self'; style-src 'unsafe-inline'; img-src data:\r\n"
      "\r\n",
      status, reason_for(status), content_type, body.size(), headers);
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
