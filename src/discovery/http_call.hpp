// One request in HTTP/1.0, whose answer has no chunks and ends with the connection. The HTTP
// libraries that Debian packages, cpp-httplib among them, would load a TLS library into every
// consumer.
#pragma once

#include <string>
#include <string_view>

#include "core/address.hpp"
#include "discovery/give_up.hpp"

namespace headrace {

struct HttpCall {
  std::string_view method;
  std::string host;
  std::string_view path;
  /// It is sent as JSON.
  std::string body;
  /// For an answer that is a stream, how many lines to wait for. With 0, all of it is read.
  long lines = 0;
  /// Further headers, each ending in CRLF.
  std::string headers{};
};

struct HttpReply {
  /// It is 0 if the server does not answer in HTTP.
  int status = 0;
  std::string body;
};

/// Throws Error if the connection fails, if the answer has over 1 MiB, or on giving up.
HttpReply send_request(const Address& server, const HttpCall& call, const GiveUp& give_up);

}  // namespace headrace
