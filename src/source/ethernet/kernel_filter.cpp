#include "source/ethernet/kernel_filter.hpp"

#include <linux/if_packet.h>

#include <functional>

#include "core/bytes.hpp"

namespace headrace {
namespace {

// Offsets count from the network header in a fan-out program, but from the link header in a filter.
// SKF_LL_OFF makes them count from the link header in both.
constexpr auto kLink = static_cast<std::uint32_t>(SKF_LL_OFF);
constexpr auto kAncillary = static_cast<std::uint32_t>(SKF_AD_OFF);
constexpr std::uint32_t kNetwork = kLink + 14;

KernelProgram operator+(KernelProgram first, const KernelProgram& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

KernelProgram op(unsigned code, std::uint32_t constant = 0) {
  return {{static_cast<std::uint16_t>(code), 0, 0, constant}};
}
KernelProgram return_value(std::uint32_t value) { return op(BPF_RET | BPF_K, value); }
/// Loads a field into register A. Register X holds the bytes of tags and options before it.
KernelProgram fetch(unsigned width, std::uint32_t at) { return op(BPF_LD | width | BPF_IND, at); }

/// Runs `then` only if register A passes the test.
KernelProgram when(unsigned test, std::uint32_t value, const KernelProgram& then) {
  const sock_filter check{static_cast<std::uint16_t>(BPF_JMP | test | BPF_K), 1, 0, value};
  return KernelProgram{check} + op(BPF_JMP | BPF_JA, static_cast<std::uint32_t>(then.size())) +
         then;
}

/// Leaves the EtherType in A. The kernel has already stripped one VLAN tag.
KernelProgram past_tags() {
  const KernelProgram type = fetch(BPF_H, kLink + 12);
  const KernelProgram skip =
      op(BPF_MISC | BPF_TXA) + op(BPF_ALU | BPF_ADD, 4) + op(BPF_MISC | BPF_TAX) + type;
  KernelProgram one;
  for (const std::uint16_t tag : kTagTypes) one = one + when(BPF_JEQ, tag, skip);
  return op(BPF_LDX | BPF_IMM, 0) + type + one + one;
}

/// Runs `by_port` with the UDP port in A, `unknown_port` for what may be UDP but shows no port, and
/// `other` for the rest. Each of the three must end the program.
KernelProgram by_udp(const KernelProgram& by_port, const KernelProgram& unknown_port,
                     const KernelProgram& other) {
  const KernelProgram past_options = fetch(BPF_B, kNetwork) + op(BPF_ALU | BPF_AND | BPF_K, 0xf) +
                                     op(BPF_ALU | BPF_LSH | BPF_K, 2) +
                                     op(BPF_ALU | BPF_ADD | BPF_X) + op(BPF_MISC | BPF_TAX);
  const KernelProgram udp4 = fetch(BPF_H, kNetwork + 6) + when(BPF_JSET, 0x3fff, unknown_port) +
                             past_options + fetch(BPF_H, kNetwork + 2) + by_port;
  const KernelProgram ipv4 = fetch(BPF_B, kNetwork + 9) + when(BPF_JEQ, kUdpProtocol, udp4) + other;
  KernelProgram ipv6 = fetch(BPF_B, kNetwork + 6) +
                       when(BPF_JEQ, kUdpProtocol, fetch(BPF_H, kNetwork + 42) + by_port);
  // The program looks past one extension header, to keep out the multicast listener reports that
  // every link carries.
  constexpr std::array kExtensions{0U, 43U, 44U, 60U};
  KernelProgram extended = fetch(BPF_B, kNetwork + 40) + when(BPF_JEQ, kUdpProtocol, unknown_port);
  for (const std::uint32_t next : kExtensions)
    extended = extended + when(BPF_JEQ, next, unknown_port);
  for (const std::uint32_t next : kExtensions) ipv6 = ipv6 + when(BPF_JEQ, next, extended + other);
  return past_tags() + when(BPF_JEQ, kIpv4Type, ipv4) + when(BPF_JEQ, kIpv6Type, ipv6 + other) +
         other;
}

/// Takes the last four bytes of a group in A, and returns its index in the list. The program's size
/// is limited, so after many separate ranges, those bytes themselves choose the thread.
KernelProgram index_of_group(const std::vector<Address>& groups) {
  constexpr std::size_t kMaxRanges = 64;
  const auto end_of = [&](std::size_t index) {
    return load_big<std::uint32_t>(groups[index].host_bytes().last(4).data());
  };
  KernelProgram program;
  for (std::uint32_t first = 0, ranges = 0; first < groups.size() && ranges < kMaxRanges;
       ++ranges) {
    std::uint32_t last = first;
    while (last + 1 < groups.size() && end_of(last + 1) == end_of(last) + 1) ++last;
    program.push_back({BPF_JMP | BPF_JGE | BPF_K, 0, 3, end_of(first)});
    program.push_back({BPF_JMP | BPF_JGT | BPF_K, 2, 0, end_of(last)});
    program = program + op(BPF_ALU | BPF_SUB | BPF_K, end_of(first) - first) + op(BPF_RET | BPF_A);
    first = last + 1;
  }
  return program + op(BPF_RET | BPF_A);
}

}  // namespace

KernelProgram filter_program(const PacketFilter& filter) {
  const KernelProgram keep = return_value(~0U);
  const KernelProgram drop = return_value(0);
  const KernelProgram incoming = op(BPF_LD | BPF_W | BPF_ABS, kAncillary + SKF_AD_PKTTYPE) +
                                 when(BPF_JEQ, PACKET_OUTGOING, drop);
  if (filter.ether_type)
    return incoming + past_tags() + when(BPF_JEQ, *filter.ether_type, keep) + drop;
  KernelProgram by_port;
  for (const std::uint16_t port : filter.ports) by_port = by_port + when(BPF_JEQ, port, keep);
  return incoming + by_udp(by_port + (filter.ports.empty() ? keep : drop), keep, drop);
}

KernelProgram fanout_program(const PacketFilter& filter, FanOut fan_out) {
  if (fan_out == FanOut::by_group) {
    return past_tags() +
           when(BPF_JEQ, kIpv6Type, fetch(BPF_W, kNetwork + 36) + op(BPF_JMP | BPF_JA, 1)) +
           fetch(BPF_W, kNetwork + 16) + index_of_group(filter.groups);
  }
  KernelProgram choose;
  for (std::uint32_t index = 0; fan_out == FanOut::by_port && index < filter.ports.size(); ++index)
    choose = choose + when(BPF_JEQ, filter.ports[index], return_value(index));
  choose = choose + op(BPF_LD | BPF_W | BPF_ABS, kAncillary + SKF_AD_RANDOM) + op(BPF_RET | BPF_A);
  return filter.ether_type ? choose : by_udp(choose, return_value(0), return_value(0));
}

}  // namespace headrace
