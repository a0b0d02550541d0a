#include "discovery/announcer.hpp"

#include <utility>

namespace headrace {
namespace {

constexpr std::chrono::seconds kLeaseTime{5};
constexpr Duration kRenewalPeriod = 1s;
constexpr Duration kRevokeDeadline = 500ms;

}  // namespace

Announcer::Announcer(EtcdUrl url, HostPort address, const log::Logger& logger)
    : url_(std::move(url)),
      address_(std::move(address)),
      log_(logger, 20, 10s),
      etcd_(url_.server, [this] { return withdrawing_ && now() >= revoke_until_; }),
      thread_("hr-announce", [this] { run(); }) {}

void Announcer::withdraw() {
  withdrawing_ = true;
  doorbell_.notify();
}

bool Announcer::refresh() {
  if (lease_.empty() || !etcd_.renew(lease_)) {
    lease_ = etcd_.grant(kLeaseTime);
    key_has_lease_ = false;
  }
  // A killed relay may have left this key, and a put moves it from that relay's lease to this one.
  const std::string key = url_.key_prefix() + address_.text();
  if (key_has_lease_ && etcd_.has(key)) return false;
  etcd_.put(key, lease_);
  key_has_lease_ = true;
  return true;
}

void Announcer::run() {
  bool warn_of_loopback = address_.numeric && address_.numeric->is_loopback();
  for (std::string trouble; !withdrawing_; doorbell_.wait(kRenewalPeriod)) {
    try {
      if (refresh() || !trouble.empty())
        log_.info("announced {} at {}", address_.text(), url_.text());
      trouble.clear();
      if (std::exchange(warn_of_loopback, false) && !etcd_.is_local()) {
        log_.warn("only this machine can reach {}; listen on an address that others can reach",
                  address_.text());
      }
    } catch (const std::exception& error) {
      const std::string why = message_of(error);
      if (!withdrawing_ && std::exchange(trouble, why) != why)
        log_.warn("cannot announce at {} ({}); still trying", url_.text(), why);
    }
  }
  if (lease_.empty()) return;
  revoke_until_ = now() + kRevokeDeadline;
  try {
    etcd_.revoke(lease_);
  } catch (const Error& error) {
    log_.info("cannot withdraw from {} ({}); the lease will expire", url_.text(), error.what());
  }
}

}  // namespace headrace
