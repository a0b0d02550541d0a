// One POST in HTTP/1.0, whose answer has no chunks and ends with the connection. The HTTP libraries
// that Debian packages, cpp-httplib among them, would load a TLS library into every consumer.
#pragma once

#include <string>
#include <string_view>

#include "core/address.hpp"
#include "discovery/give_up.hpp"

namespace headrace {

struct HttpPost {
  std::string host;
  std::string_view path;
  std::string body;
  /// For an answer that is a stream, how many lines to wait for. With 0, all of it is read.
  long lines = 0;
};

/// Returns the answer's body, whatever its status. Throws Error if the connection fails, if the
/// answer is not HTTP or has over 1 MiB, or on giving up.
std::string send_post(const Address& server, const HttpPost& post, const GiveUp& give_up);

}  // namespace headrace
