#include "discovery/resolver.hpp"

#include <netdb.h>
#include <pthread.h>

#include <cstring>
#include <thread>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/headroom.hpp"

namespace headrace {

Resolver::Answer Resolver::look_up(const HostPort& target) {
  constexpr std::size_t kMaxAddresses = 8;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(target.host.c_str(), nullptr, &hints, &found)) {
    return {{}, error == EAI_SYSTEM ? errno_text() : gai_strerror(error)};
  }
  const AtExit release([&] { freeaddrinfo(found); });
  Answer answer;
  // A relay that is told to listen on a name prefers IPv4 too.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family != family || answer.addresses.size() == kMaxAddresses) continue;
      sockaddr_storage storage{};
      std::memcpy(&storage, entry->ai_addr, entry->ai_addrlen);
      answer.addresses.push_back(connectable(Address(storage).with_port(target.port)));
    }
  }
  return answer;
}

std::vector<Address> Resolver::resolve(const GiveUp& give_up) {
  if (target_.numeric) return {connectable(*target_.numeric)};
  if (!pending_.valid()) {
    std::packaged_task<Answer()> lookup([target = target_] {
      pthread_setname_np(pthread_self(), "hr-resolve");
      return look_up(target);
    });
    std::future<Answer> answer = lookup.get_future();
    try {
      std::thread(std::move(lookup)).detach();
    } catch (const std::system_error& error) {
      throw Error(message_of(error));
    }
    pending_ = std::move(answer);
  }
  while (pending_.wait_for(kGiveUpPeriod) != std::future_status::ready) {
    if (give_up()) fail("cannot resolve '{}': the name server has not answered", target_.host);
  }
  Answer answer = pending_.get();
  if (answer.addresses.empty()) fail("cannot resolve '{}': {}", target_.host, answer.why_none);
  return std::move(answer.addresses);
}

}  // namespace headrace
