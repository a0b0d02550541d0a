#include "source/interface_watch.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/fail.hpp"
#include "machine/network.hpp"
#include "source/interface_request.hpp"

namespace headrace {

InterfaceWatch::InterfaceWatch(std::string name, bool reports)
    : name_(std::move(name)),
      reports_(reports),
      events_(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE)) {
  const sockaddr_nl links{.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
  if (bind(events_.get(), reinterpret_cast<const sockaddr*>(&links), sizeof links) != 0) {
    log::debug("changes of {} will go unnoticed: {}", name_, errno_text());
    events_ = {};
  }
  last_ = query();
  if (reports_) misses_ = total_misses();
}

bool InterfaceWatch::read_events() {
  bool changed = false;
  // Each event is a datagram of its own, and only its start is needed.
  struct {
    nlmsghdr header;
    ifinfomsg link;
  } event{};
  for (int left = 64; events_ && left > 0; --left) {
    const ssize_t size = recv(events_.get(), &event, sizeof event, 0);
    if (size < 0 && errno != ENOBUFS) break;
    changed = true;
    // An interface may come back with the index that it had, but its sockets have lost it.
    detached_ |= size == sizeof event && event.header.nlmsg_type == RTM_DELLINK &&
                 event.link.ifi_family == AF_UNSPEC && event.link.ifi_index == last_.index;
  }
  return changed;
}

InterfaceWatch::Found InterfaceWatch::query() const {
  const auto identity = ask_interface(events_, name_, SIOCGIFINDEX);
  const auto status = ask_interface(events_, name_, SIOCGIFFLAGS);
  if (!identity || !status) return {State::gone, last_.index};
  const int index = identity->ifr_ifindex;
  if ((status->ifr_flags & IFF_UP) == 0) return {State::down, index};
  return {(status->ifr_flags & IFF_RUNNING) == 0 ? State::no_carrier : State::up, index};
}

void InterfaceWatch::check(const std::function<void()>& attach) {
  const bool was_detached = detached_;
  if (!read_events()) return;
  const Found found = query();
  detached_ |= found.index != last_.index;
  last_.index = found.index;
  if (detached_ && !was_detached) announce(State::gone);
  if (detached_ && found.state >= State::no_carrier) {
    try {
      attach();
    } catch (const Error& error) {
      messages_.warn("{} is back, but nothing can be received on it: {}", name_, error.what());
      return;
    }
    detached_ = false;
    if (reports_) misses_ = total_misses();
  }
  announce(found.state);
}

void InterfaceWatch::announce(State state) {
  if (std::exchange(last_.state, state) == state || !reports_) return;
  switch (state) {
    case State::gone:
      return messages_.warn("{} is gone; receiving resumes if an interface of that name comes back",
                            name_);
    case State::down:
      return messages_.warn("{0} is down; receiving resumes after: sudo ip link set {0} up", name_);
    case State::no_carrier:
      return messages_.warn("{} has no link; check its cable, and the device at the other end",
                            name_);
    case State::up:
      return messages_.info("receiving on {} again", name_);
  }
}

std::uint64_t InterfaceWatch::total_misses() const {
  const std::string count = first_line("/sys/class/net/" + name_ + "/statistics/rx_missed_errors");
  return count.empty() ? misses_ : std::strtoull(count.c_str(), nullptr, 10);
}

std::uint64_t InterfaceWatch::new_misses() {
  if (!reports_ || detached_ || !miss_check_.due()) return 0;
  const std::uint64_t before = std::exchange(misses_, total_misses());
  return misses_ - std::min(before, misses_);
}

}  // namespace headrace
