#include "discovery/http_call.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/fail.hpp"
#include "core/file_descriptor.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kLargestAnswer = kMiB;

void await_socket(const FileDescriptor& socket, short event, const GiveUp& give_up) {
  pollfd watched{socket.get(), event, 0};
  do {
    if (give_up()) fail("no answer");
  } while (poll(&watched, 1, kGiveUpPeriod.count()) <= 0);
}

std::size_t bytes_moved(ssize_t result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) throw Error(errno_text());
  return static_cast<std::size_t>(std::max<ssize_t>(result, 0));
}

std::string_view body_of(std::string_view answer) {
  constexpr std::string_view kEndOfHead = "\r\n\r\n";
  const std::size_t end = answer.find(kEndOfHead);
  return end == std::string_view::npos ? "" : answer.substr(end + kEndOfHead.size());
}

}  // namespace

HttpReply send_request(const Address& server, const HttpCall& call, const GiveUp& give_up) {
  const FileDescriptor socket(
      ::socket(server.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket || (connect(socket.get(), server.data(), server.size()) != 0 && errno != EINPROGRESS))
    throw Error(errno_text());
  const std::string request = fmt::format(
      "{} {} HTTP/1.0\r\nHost: {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n"
      "{}\r\n{}",
      call.method, call.path, call.host, call.body.size(), call.headers, call.body);
  for (std::string_view rest = request; !rest.empty();) {
    await_socket(socket, POLLOUT, give_up);
    rest.remove_prefix(bytes_moved(send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL)));
  }
  std::string answer;
  std::array<char, 16 * kKiB> piece{};
  while (call.lines == 0 || std::ranges::count(body_of(answer), '\n') < call.lines) {
    await_socket(socket, POLLIN, give_up);
    const ssize_t received = recv(socket.get(), piece.data(), piece.size(), 0);
    if (received == 0) break;
    answer.append(piece.data(), bytes_moved(received));
    if (answer.size() > kLargestAnswer) fail("its answer has over {}", format_size(kLargestAnswer));
  }
  HttpReply reply{0, std::string(body_of(answer))};
  if (const std::size_t blank = answer.find(' ');
      answer.starts_with("HTTP/1.") && blank < answer.size())
    std::from_chars(answer.data() + blank + 1, answer.data() + answer.size(), reply.status);
  return reply;
}

}  // namespace headrace
