#include "source/multicast.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/bytes.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

// Linux's default for net.ipv4.igmp_max_msf.
constexpr std::size_t kSendersPerSocket = 10;

int level_of(const Address& group) { return group.is_v6() ? IPPROTO_IPV6 : IPPROTO_IP; }

bool change_membership(const FileDescriptor& socket, int change, const Address& group,
                       unsigned interface) {
  group_req request{.gr_interface = interface};
  std::memcpy(&request.gr_group, group.data(), group.size());
  return set_option(socket, level_of(group), change, request);
}

/// A null `sender` stands for anyone. On failure, errno has the cause.
bool join(const FileDescriptor& socket, const Address& group, const Address* sender,
          unsigned interface) {
  if (sender == nullptr) return change_membership(socket, MCAST_JOIN_GROUP, group, interface);
  group_source_req request{.gsr_interface = interface};
  std::memcpy(&request.gsr_group, group.data(), group.size());
  std::memcpy(&request.gsr_source, sender->data(), sender->size());
  return set_option(socket, level_of(group), MCAST_JOIN_SOURCE_GROUP, request);
}

/// Calls `visit` with each group and each sender of its family, or null if there are no senders.
template <typename Visit>
void for_each_join(std::span<const Address> groups, std::span<const Address> senders, Visit visit) {
  for (const Address& group : groups) {
    if (senders.empty()) visit(group, nullptr);
    for (const Address& sender : senders) {
      if (sender.family() == group.family()) visit(group, &sender);
    }
  }
}

[[noreturn]] void refuse_join(const Address& group, const Address* sender) {
  const int cause = errno;
  const std::string what = group.host() + (sender != nullptr ? " for " + sender->host() : "");
  if (cause != ENOBUFS && cause != ENOMEM)
    reject("cannot join {}: {}; name the interface with source.interface", what, errno_text(cause));
  reject(
      "cannot join {}, because the kernel allows a socket no more groups or senders; run: sudo "
      "sysctl -w {} net.core.optmem_max=131072",
      what,
      group.is_v6() ? "net.ipv6.mld_max_msf=64"
                    : "net.ipv4.igmp_max_msf=64 net.ipv4.igmp_max_memberships=20");
}

/// Whether the group is in 232.0.0.0/8 or ff3x::/32 (RFC 4607).
bool is_source_specific(const Address& group) {
  const auto start = load_big<std::uint32_t>(group.host_bytes().data());
  return group.is_v6() ? (start & 0xfff0ffffU) == 0xff300000 : start >> 24U == 232;
}

void warn_if_senders_are_needed(std::span<const Address> groups, std::span<const Address> senders) {
  static std::atomic<bool> warned{false};
  const auto group = std::ranges::find_if(groups, is_source_specific);
  if (!senders.empty() || group == groups.end() || warned.exchange(true)) return;
  log::warn(
      "{} is a source-specific group, so routers and switches may ignore a join that names no "
      "sender; give the sender's address as source.from",
      group->host());
}

}  // namespace

Memberships::Memberships(std::span<const Address> groups, std::span<const Address> senders,
                         const std::string& interface) {
  warn_if_senders_are_needed(groups, senders);
  const unsigned index = interface_index(interface);
  // Taking as many senders at a time as fit one socket needs the fewest sockets.
  do {
    const auto some = senders.first(std::min(senders.size(), kSendersPerSocket));
    senders = senders.subspan(some.size());
    for_each_join(groups, some,
                  [&](const Address& group, const Address* sender) { add(group, sender, index); });
  } while (!senders.empty());
}

void Memberships::add(const Address& group, const Address* sender, unsigned interface) {
  // If the last socket is full, or of the other family, a new one takes the membership.
  if (!sockets_.empty() && join(sockets_.back(), group, sender, interface)) return;
  sockets_.push_back(make_udp_socket(group.family()));
  if (!join(sockets_.back(), group, sender, interface)) refuse_join(group, sender);
}

void join_groups(const FileDescriptor& socket, std::span<const Address> groups,
                 std::span<const Address> senders, const std::string& interface) {
  constexpr int kIpv6MulticastAll = 29;  // Some distributions' headers lack it.
  warn_if_senders_are_needed(groups, senders);
  const unsigned index = interface_index(interface);
  for_each_join(groups, senders, [&](const Address& group, const Address* sender) {
    // Without this, the socket would also get what other sockets have joined, on any interface.
    set_option(socket, level_of(group), group.is_v6() ? kIpv6MulticastAll : IP_MULTICAST_ALL, 0);
    if (!join(socket, group, sender, index)) refuse_join(group, sender);
  });
}

void leave_groups(const FileDescriptor& socket, std::span<const Address> groups,
                  unsigned interface) {
  for (const Address& group : groups)
    change_membership(socket, MCAST_LEAVE_GROUP, group, interface);
}

}  // namespace headrace
