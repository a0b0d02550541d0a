#pragma once

#include <future>
#include <string>
#include <vector>

#include "discovery/give_up.hpp"
#include "discovery/host_port.hpp"

namespace headrace {

/// Looks one host up again and again. The system's resolver cannot be interrupted, and takes many
/// seconds if its server is silent, so each lookup has a thread that nothing joins.
class Resolver {
 public:
  explicit Resolver(HostPort target) : target_(std::move(target)) {}

  /// Returns from one to eight addresses to try, with IPv4 first. Throws Error if there is none, or
  /// on giving up. The next call then waits for the same lookup, so threads do not pile up.
  std::vector<Address> resolve(const GiveUp& give_up);

 private:
  struct Answer {
    std::vector<Address> addresses;
    std::string why_none;
  };
  static Answer look_up(const HostPort& target);

  HostPort target_;
  std::future<Answer> pending_;
};

}  // namespace headrace
