#include "tools/bench/veth.hpp"

#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "core/fail.hpp"
#include "core/file_descriptor.hpp"
#include "core/thread.hpp"

namespace headrace::bench {
namespace {

constexpr std::uint32_t kJumboMtu = 9000;

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string attribute(std::uint16_t type, const std::string& content) {
  std::string all =
      bytes_of(rtattr{static_cast<std::uint16_t>(RTA_LENGTH(content.size())), type}) + content;
  all.resize(RTA_ALIGN(all.size()));
  return all;
}

std::string link_named(const std::string& name, unsigned flags) {
  return bytes_of(ifinfomsg{.ifi_flags = flags, .ifi_change = flags}) +
         attribute(IFLA_IFNAME, name + '\0');
}

/// Returns an errno, or 0.
int change_link(const std::string& link, std::uint16_t flags) {
  const FileDescriptor kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  const std::string request =
      bytes_of(nlmsghdr{static_cast<std::uint32_t>(NLMSG_LENGTH(link.size())), RTM_NEWLINK,
                        static_cast<std::uint16_t>(NLM_F_REQUEST | NLM_F_ACK | flags)}) +
      link;
  std::array<char, 4096> answer{};
  if (send(kernel.get(), request.data(), request.size(), 0) < 0 ||
      recv(kernel.get(), answer.data(), answer.size(), 0) < 0) {
    return errno;
  }
  int error = 0;
  std::memcpy(&error, &answer[sizeof(nlmsghdr)], sizeof error);
  return -error;
}

int create_veth_pair(std::uint32_t queues) {
  if (unshare(CLONE_NEWNET) != 0) return errno;
  const std::string sizes = attribute(IFLA_MTU, bytes_of(kJumboMtu)) +
                            attribute(IFLA_NUM_TX_QUEUES, bytes_of(queues)) +
                            attribute(IFLA_NUM_RX_QUEUES, bytes_of(queues));
  const std::string peer = attribute(VETH_INFO_PEER, link_named(kSenderInterface, 0) + sizes);
  int error = change_link(link_named(kReceiverInterface, 0) + sizes +
                              attribute(IFLA_LINKINFO, attribute(IFLA_INFO_KIND, "veth") +
                                                           attribute(IFLA_INFO_DATA, peer)),
                          NLM_F_CREATE);
  for (const char* name : {"lo", kReceiverInterface, kSenderInterface}) {
    if (error == 0) error = change_link(link_named(name, IFF_UP), 0);
  }
  return error;
}

}  // namespace

std::string with_private_veth(const std::function<void()>& work, std::uint32_t queues) {
  int error = 0;
  // A namespace belongs to a thread, so the rest of the program stays outside.
  NamedThread("hr-cable", [&] {
    error = create_veth_pair(queues);
    if (error == 0) work();
  }).join();
  return error == 0
             ? ""
             : fmt::format("cannot create a veth pair, which needs root: {}", errno_text(error));
}

}  // namespace headrace::bench
