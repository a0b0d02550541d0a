#include "control/request_guard.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <array>

#include "control/control_json.hpp"
#include "core/names.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

/// Whether a Host header names this machine in a way that no stranger's DNS server controls. The
/// port is not compared, since a tunnel changes it.
bool names_this_machine(const std::string& header) {
  const std::size_t colon = header.rfind(':');
  const bool has_port = colon != std::string::npos &&
                        header.find_first_not_of("0123456789", colon + 1) == std::string::npos;
  const std::string host = lower_case(has_port ? header.substr(0, colon) : header);
  if (std::array<unsigned char, 4> ip{}; inet_pton(AF_INET, host.c_str(), ip.data()) == 1)
    return ip[0] == 127;
  std::array<char, 256> own{};
  gethostname(own.data(), own.size() - 1);
  return host == "localhost" || host == "[::1]" || host == lower_case(own.data());
}

bool shows_token(const std::string& authorization, const std::string& token) {
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(authorization.substr(0, kScheme.size())) != kScheme) return false;
  // Digests have one length, so the time does not reveal the token's either.
  return same_secret(proof_of(token, authorization.substr(kScheme.size())), proof_of(token, token));
}

bool is_json_type(const std::string& content_type) {
  const std::string type = lower_case(content_type.substr(0, content_type.find_first_of("; \t")));
  return type == "application/json" || type == "application/merge-patch+json";
}

}  // namespace

std::optional<HttpAnswer> guard_request(const HttpRequest& request, const std::string& token) {
  // A browser sends `none` only for an address that its user has typed.
  if (const std::string site = request.header("sec-fetch-site");
      request.headers.contains("origin") || (!site.empty() && site != "none")) {
    return json_refusal(403,
                        "a web page may not control the relay, and this request has the Origin or "
                        "Sec-Fetch-Site header of one; use `headrace ctl`, Python or curl");
  }
  if (!token.empty() && !shows_token(request.header("authorization"), token)) {
    HttpAnswer refusal = json_refusal(
        401,
        "this relay needs the token in its control.token_file; send `Authorization: Bearer TOKEN`, "
        "or give `headrace ctl` a --token-file");
    refusal.headers = "WWW-Authenticate: Bearer\r\n";
    return refusal;
  }
  // A page whose own name has been pointed at this machine does not know the token, so any name
  // will do where there is one.
  if (token.empty() && request.headers.contains("host") &&
      !names_this_machine(request.header("host"))) {
    return json_refusal(403,
                        "the Host header does not name this machine; use 127.0.0.1 or localhost, "
                        "or set control.token_file to allow other names");
  }
  if ((request.method == "POST" || request.method == "PATCH") &&
      !is_json_type(request.header("content-type"))) {
    return json_refusal(415,
                        "the body must be marked as JSON, which a web page's form cannot do; send "
                        "`Content-Type: application/json`, as `curl --json` does");
  }
  return std::nullopt;
}

}  // namespace headrace
