#pragma once

#include <memory>
#include <string>
#include <vector>

#include "source/ethernet/packet_socket.hpp"
#include "source/multicast.hpp"
#include "source/xdp/nic_facts.hpp"
#include "source/xdp/xdp_options.hpp"
#include "source/xdp/xdp_program.hpp"
#include "source/xdp/xdp_socket.hpp"

namespace headrace {

/// All that an xdp source puts on one interface: the program, a socket for each queue, and its
/// memberships. Each of those is a file descriptor, so nothing outlives the process.
class XdpAttachment {
 public:
  /// Makes the sockets and loads the program, without touching the interface. Throws InputError.
  XdpAttachment(XdpOptions options, MemoryKind memory, std::size_t bytes_per_queue);

  /// Starts receiving, and says in which mode. Throws InputError.
  void attach();
  /// The packets that were lost before any socket since the last call. It warns of their causes.
  /// The interface's own counts, which are slow to read, are taken only with `ask_interface`.
  std::uint64_t new_losses(bool ask_interface);

  [[nodiscard]] const std::shared_ptr<XdpSocket>& socket(std::size_t queue) const {
    return sockets_[queue];
  }

 private:
  /// Each returns why it had to settle for a slower mode, or nothing.
  std::string attach_program();
  std::string bind_socket(std::uint32_t queue, bool zero_copy);
  void refuse_if_zero_copy_is_required(const std::string& why_not) const;
  [[nodiscard]] std::uint64_t interface_losses(const InterfaceDrops& drops) const;

  XdpOptions options_;
  Link link_;
  NicFacts nic_;
  Chunking chunking_;
  std::vector<std::shared_ptr<XdpSocket>> sockets_;
  XdpProgram program_;
  FileDescriptor attached_;
  FileDescriptor promiscuous_;
  Memberships memberships_;
  XdpProgram::Counts counts_;
  InterfaceDrops drops_at_start_;
  std::uint64_t interface_losses_ = 0;
};

}  // namespace headrace
