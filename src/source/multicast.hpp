// Joins multicast groups, so that the NIC and the switches pass their packets on.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

/// Linux's default for net.ipv4.igmp_max_memberships.
inline constexpr std::size_t kGroupsPerSocket = 20;

/// Holds the memberships of any number of groups on one interface, for a source that reads their
/// packets by other means than a UDP socket. It leaves the groups when it is destroyed, and so does
/// the kernel if the process is killed. If the interface is replaced, make a new one.
class Memberships {
 public:
  Memberships() = default;
  /// With `senders`, each group is joined only for those of its own family (IGMPv3 or MLDv2).
  /// Throws InputError, with the fix.
  Memberships(std::span<const Address> groups, std::span<const Address> senders,
              const std::string& interface);

 private:
  void add(const Address& group, const Address* sender, unsigned interface);

  // The kernel limits the groups and senders of one socket. These are unbound, and receive nothing.
  std::vector<FileDescriptor> sockets_;
};

/// Makes the socket receive these groups and no others, from `senders` or else from anyone. With an
/// empty `interface`, the routing table chooses one. Throws InputError, with the fix.
void join_groups(const FileDescriptor& socket, std::span<const Address> groups,
                 std::span<const Address> senders, const std::string& interface);
/// Leaves those of the groups that the socket has joined on the interface of that index.
void leave_groups(const FileDescriptor& socket, std::span<const Address> groups,
                  unsigned interface);

}  // namespace headrace
