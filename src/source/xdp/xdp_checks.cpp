#include "source/xdp/xdp_checks.hpp"

#include "core/fail.hpp"
#include "source/feed.hpp"
#include "source/xdp/xdp_attachment.hpp"

namespace headrace {
namespace {

using doctor::Level;

// Each queue costs a thread and its packet memory, and most NICs start with one for each core.
constexpr std::uint32_t kManyQueues = 16;
constexpr const char* kTryEthernet = "headrace run --set source.type=ethernet ...";

doctor::Finding check_xdp_access(const XdpOptions& options) {
  XdpOptions trial = options;
  trial.threads = 1;
  try {
    const XdpAttachment unattached(trial, MemoryKind::host, Feed::kMinRingBytes);
    return {"xdp-access", Level::ok, "It may load XDP programs and open AF_XDP sockets"};
  } catch (const InputError& error) {
    const std::string message = error.what();
    constexpr std::string_view kBeforeFix = "; run: ";
    const std::size_t at = message.find(kBeforeFix);
    return {"xdp-access", Level::error, "Here, " + message.substr(0, at),
            at == std::string::npos ? kTryEthernet : message.substr(at + kBeforeFix.size())};
  }
}

doctor::Finding check_xdp_driver(const XdpOptions& options, const Link& link, const NicFacts& nic) {
  const std::string details = "ethtool -i " + link.name;
  if (options.mode == XdpOptions::Mode::copy && (!nic.xdp || nic.xdp->native))
    return {"xdp-driver", Level::ok, link.name + " will be in copy mode, as source.mode asks"};
  if (!nic.xdp) {
    return {"xdp-driver", Level::warning,
            fmt::format("This kernel does not say whether the driver of {} ({}) has a zero-copy "
                        "mode; the relay says which mode it got",
                        link.name, nic.driver),
            details};
  }
  const std::string why_not = why_no_zero_copy(link, nic);
  if (why_not.empty()) {
    return {"xdp-driver", Level::ok,
            fmt::format("The driver of {} ({}) declares zero-copy at its MTU of {}", link.name,
                        nic.driver, link.mtu)};
  }
  const bool required = options.mode == XdpOptions::Mode::zero_copy;
  const std::string lower_mtu =
      fmt::format("sudo ip link set {} mtu {}  # if the instrument's packets fit", link.name,
                  Chunking::kSingleBufferMtu);
  return {"xdp-driver", required ? Level::error : Level::warning,
          fmt::format("{} cannot give zero-copy{}, because {}", link.name,
                      required ? ", which source.mode requires" : "", why_not),
          nic.xdp->zero_copy ? lower_mtu
          : required         ? "headrace run --set source.mode=auto ..."
                             : std::string(kTryEthernet) + "  # it may be as fast"};
}

doctor::Finding check_xdp_queues(const XdpOptions& options, const NicFacts& nic) {
  const std::string message =
      fmt::format("{} has {} receive queue(s), and {} thread(s) read one each", options.interface,
                  nic.queues, options.threads);
  const auto set_queues = [&](std::uint32_t count) {
    return fmt::format("sudo ethtool -L {} combined {}", options.interface, count);
  };
  if (options.threads > nic.queues)
    return {"xdp-queues", Level::error, message, set_queues(options.threads)};
  if (options.threads <= kManyQueues) return {"xdp-queues", Level::ok, message};
  return {"xdp-queues", Level::warning, message + ", with source.ring of memory for each",
          set_queues(4) + "  # or one for each of the instrument's ports"};
}

}  // namespace

std::string why_no_zero_copy(const Link& link, const NicFacts& nic) {
  if (!nic.xdp) return {};
  const std::string driver = fmt::format("its driver ({})", nic.driver);
  if (!nic.xdp->native) return driver + " does not run XDP";
  if (!nic.xdp->zero_copy) return driver + " has no zero-copy mode";
  const Chunking chunking(link.mtu);
  if (!chunking.multi_buffer || nic.xdp->zero_copy_buffers * chunking.room() > link.mtu) return {};
  return fmt::format("{} has no zero-copy mode for jumbo frames, and the MTU is {}", driver,
                     link.mtu);
}

std::string how_to_steer(const XdpOptions& options) {
  return fmt::format("sudo ethtool -X {} equal {}", options.interface, options.threads);
}

doctor::Findings xdp_risks(const XdpOptions& options, const Link& link, const NicFacts& nic) {
  const PacketFilter& filter = options.filter;
  doctor::Findings risks;
  if (options.threads < nic.queues) {
    risks.push_back({"xdp-queues", Level::warning,
                     fmt::format("{} has {} receive queues, and only the first {} are read, so "
                                 "packets are lost unless the NIC steers them to those",
                                 link.name, nic.queues, options.threads),
                     how_to_steer(options)});
  }
  if (!filter.vlans.empty() && nic.strips_vlan) {
    risks.push_back({"xdp-vlan", Level::warning,
                     link.name + " may strip a VLAN tag before XDP sees it, and then source.vlan "
                                 "matches no packet",
                     fmt::format("sudo ethtool -K {} rxvlan off", link.name)});
  }
  if (filter.ports.empty() && filter.from.empty() && filter.groups.empty() && !filter.ether_type) {
    risks.push_back({"xdp-filter", Level::warning,
                     fmt::format("With no port, sender or group, the source takes all UDP on {} "
                                 "from the kernel, DNS, DHCP and PTP included",
                                 link.name),
                     "headrace run --set source.port=4096 ..."});
  }
  if (link.mac == Mac{} && !filter.ether_type) {
    risks.push_back({"xdp-loopback", Level::warning,
                     "On loopback, XDP takes datagrams that were sent with UDP_SEGMENT for one",
                     kTryEthernet});
  }
  return risks;
}

void diagnose_xdp(const XdpOptions& options, doctor::Findings& findings) {
  const Link link(options.interface);
  const NicFacts nic(link.name);
  findings.push_back(check_xdp_access(options));
  findings.push_back(check_xdp_driver(options, link, nic));
  if (options.threads >= nic.queues) findings.push_back(check_xdp_queues(options, nic));
  for (const doctor::Finding& risk : xdp_risks(options, link, nic)) findings.push_back(risk);
  if (const Chunking chunking(link.mtu); chunking.multi_buffer && !nic.xdp) {
    findings.push_back(
        {"xdp-mtu", Level::error,
         fmt::format("The MTU of {} on {} needs multi-buffer AF_XDP, which came with Linux 6.6",
                     link.mtu, link.name),
         fmt::format("sudo ip link set {} mtu {}", link.name, Chunking::kSingleBufferMtu)});
  } else {
    findings.push_back(
        {"xdp-mtu", Level::ok,
         fmt::format(
             "At the MTU of {} on {}, a packet arrives in {}", link.mtu, link.name,
             chunking.multi_buffer ? "several pieces, which needs Linux 6.6" : "one piece")});
  }
}

}  // namespace headrace
