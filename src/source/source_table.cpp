#include "source/source_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/names.hpp"
#include "source/capture/capture_file.hpp"
#include "source/daqiri/daqiri_source.hpp"
#include "source/udp/udp_feed.hpp"

namespace headrace {
namespace {

/// The key is known to some other type of source.
void allow_only(const Setting& source, std::vector<std::string_view> keys) {
  for (const Setting& entry : source.entries()) {
    if (entry.key() == "type" || entry.key() == "ring" || std::ranges::count(keys, entry.key()) > 0)
      continue;
    entry.refuse(fmt::format("a source of type {} has no such key; remove it (it has: {})",
                             lower_case(source.find("type")->text()), fmt::join(keys, ", ")));
  }
}

std::optional<Address> read_sender(const Setting& source) {
  const Setting* from = source.find("from");
  return from != nullptr ? std::optional(from->as(Address::parse_host)) : std::nullopt;
}

std::vector<std::uint16_t> read_numbers(const Setting* list, std::uint16_t least,
                                        std::uint16_t most, std::size_t longest) {
  std::vector<std::uint16_t> numbers;
  if (list == nullptr) return numbers;
  for (const Setting& item : list->items())
    numbers.push_back(static_cast<std::uint16_t>(item.count(least, most)));
  if (numbers.empty()) list->refuse("it has no value; give one, or remove the key");
  if (numbers.size() > longest) list->refuse(fmt::format("it may list {}", longest));
  return numbers;
}

PacketFilter read_filter(const Setting& source) {
  PacketFilter filter{read_numbers(source.find("port"), 1, 65535, kMaxPorts), read_sender(source)};
  for (const std::uint16_t port : filter.ports) {
    if (std::ranges::count(filter.ports, port) > 1)
      source.find("port")->refuse(fmt::format("{} is listed twice", port));
  }
  filter.vlans = read_numbers(source.find("vlan"), 0, 4095, 2);
  if (const Setting* group = source.find("group")) {
    const Address address = group->as(Address::parse_host);
    if (!address.is_multicast()) group->refuse("it is no multicast address, such as 239.1.2.3");
    if (filter.from && filter.from->family() != address.family())
      group->refuse("it and `from` must both be IPv4, or both IPv6");
    filter.group = address;
  }
  if (const Setting* type = source.find("ethertype")) {
    source.forbid({"port", "from", "group"}, "packets chosen by `ethertype` have none; remove it");
    const auto number = static_cast<std::uint16_t>(type->count(0x600, 0xffff));
    if (std::ranges::count(kTagTypes, number) > 0)
      type->refuse("that is a VLAN tag; give the type that follows it, and the id as `vlan`");
    filter.ether_type = number;
  }
  return filter;
}

UdpSource read_udp(const Setting& source, bool one_stream) {
  source.forbid({"port", "group"},
                "a udp source has no such key; remove it (ports and groups go in `listen`)");
  allow_only(source, {"listen", "from", "interface", "socket_buffer", "offload"});
  UdpSource udp{{}, read_sender(source), {}};
  const Setting& listen = source.require("listen", "127.0.0.1:4096");
  for (const Setting& item : listen.items()) {
    const Address address = item.as(Address::parse);
    const auto same = [&](const Address& other) { return other.text() == address.text(); };
    if (address.port() != 0 && std::ranges::any_of(udp.listen, same))
      item.refuse("it is listed twice");
    udp.listen.push_back(address);
  }
  if (udp.listen.empty() || udp.listen.size() > kMaxPorts) {
    listen.refuse(fmt::format("it needs 1 to {} addresses", kMaxPorts));
  }
  if (one_stream && udp.listen.size() > 1) {
    listen.refuse("`sequence: arrival` needs one address, since several have no common order");
  }
  if (const Setting* interface = source.find("interface")) {
    if (std::ranges::none_of(udp.listen, &Address::is_multicast)) {
      interface->refuse("it is for multicast; otherwise put the interface's address in `listen`");
    }
    interface->as(interface_index);
    udp.options.interface = interface->text();
  }
  if (const Setting* buffer = source.find("socket_buffer")) {
    udp.options.socket_buffer = buffer->size(4 * kKiB, 1023 * kMiB);
  }
  if (const Setting* offload = source.find("offload")) udp.options.offload = offload->flag();
  return udp;
}

CaptureSource read_capture(const Setting& source, const std::filesystem::path& folder) {
  allow_only(source, {"path", "port", "from", "group", "vlan", "ethertype"});
  const Setting& path = source.require("path", "scan.pcapng");
  CaptureSource capture{path.text() == kStandardInput ? kStandardInput : folder / path.text(),
                        read_filter(source)};
  if (!is_pipe(capture.path))
    path.with_location([&] { CaptureFile(capture.path, nullptr).read_header(); });
  return capture;
}

EthernetSource read_ethernet(const Setting& source, const Layout& layout) {
  allow_only(source,
             {"interface", "port", "from", "group", "vlan", "ethertype", "threads", "promiscuous"});
  const Setting& interface = source.require("interface", "eth1");
  if (interface.text().empty()) interface.refuse("it has no value; `ip link` lists the interfaces");
  interface.as(interface_index);
  EthernetSource ethernet{interface.text(), read_filter(source)};
  const bool one_stream = layout.numbering().counts == Numbering::Counts::nothing;
  if (!one_stream && !ethernet.filter.ports.empty())
    ethernet.threads = static_cast<std::uint32_t>(ethernet.filter.ports.size());
  if (const Setting* threads = source.find("threads")) {
    const std::uint32_t by_port = ethernet.threads;
    ethernet.threads = static_cast<std::uint32_t>(threads->count(1, kMaxPorts));
    if (ethernet.threads > by_port && (!layout.can_be_spread() || layout.spec().code.needs_order)) {
      threads->refuse(fmt::format(
          "this layout needs each port's packets in order, on one thread; give {} at most",
          by_port));
    }
  }
  if (const Setting* promiscuous = source.find("promiscuous"))
    ethernet.promiscuous = promiscuous->flag();
  return ethernet;
}

DaqiriSource read_daqiri_source(const Setting& source, const std::filesystem::path& folder,
                                bool one_stream) {
  allow_only(source,
             {"config", "interface", "queues", "port", "from", "group", "vlan", "ethertype"});
  DaqiriSource daqiri = read_daqiri(source, folder);
  if (daqiri.sockets) {
    source.forbid({"port", "from", "group", "vlan", "ethertype"},
                  "DAQIRI's socket engine gives only payloads, which show none; remove it");
  }
  if (one_stream && daqiri.queue_count() > 1)
    source.refuse("`sequence: arrival` needs one queue, since several have no common order");
  daqiri.filter = read_filter(source);
  return daqiri;
}

GeneratorOptions read_generator(const Setting& source, bool one_stream) {
  allow_only(source, {"frames", "rate", "threads"});
  GeneratorOptions generator;
  if (const Setting* frames = source.find("frames")) generator.frames = frames->as(parse_count);
  if (const Setting* rate = source.find("rate")) generator.rate = rate->as(parse_rate);
  generator.threads = one_stream ? 1 : std::clamp(usable_cores() / 4, 1U, 4U);
  if (const Setting* threads = source.find("threads")) {
    generator.threads = static_cast<std::uint32_t>(threads->count(1, one_stream ? 1 : kMaxPorts));
  }
  return generator;
}

}  // namespace

void read_source(const Setting& source, const std::filesystem::path& folder, Config& config) {
  source.allow({"type", "listen", "from", "interface", "socket_buffer", "offload", "path", "port",
                "group", "vlan", "ethertype", "promiscuous", "config", "queues", "frames", "rate",
                "threads", "ring"});
  const Layout& layout = *config.layout;
  const bool by_arrival = layout.numbering().counts == Numbering::Counts::nothing;
  switch (
      source.require("type", "udp").choice({"udp", "capture", "ethernet", "daqiri", "generator"})) {
    case 0:
      config.source = read_udp(source, by_arrival);
      break;
    case 1:
      config.source = read_capture(source, folder);
      break;
    case 2:
      config.source = read_ethernet(source, layout);
      break;
    case 3:
      config.source = read_daqiri_source(source, folder, by_arrival);
      break;
    default:
      config.source = read_generator(source, !layout.can_be_spread());
  }
  if (const Setting* ring = source.find("ring")) {
    // The kernel counts a packet ring's bytes in 32 bits.
    const bool in_kernel = std::holds_alternative<EthernetSource>(config.source);
    config.ring_bytes = ring->size(UdpFeed::kMinRingBytes, (in_kernel ? 2 : 64) * kGiB);
  }
}

}  // namespace headrace
