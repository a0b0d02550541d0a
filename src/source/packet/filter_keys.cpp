#include "source/packet/filter_keys.hpp"

#include <algorithm>
#include <set>

#include "core/fragment.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

std::vector<std::uint16_t> read_numbers(const Setting* list, std::uint16_t min, std::uint16_t max,
                                        std::size_t max_items) {
  std::vector<std::uint16_t> numbers;
  if (list == nullptr) return numbers;
  for (const Setting& item : list->items())
    numbers.push_back(static_cast<std::uint16_t>(item.count(min, max)));
  if (numbers.empty()) list->refuse("it has no value; give one, or remove the key");
  if (numbers.size() > max_items)
    list->refuse(fmt::format("it may list at most {} values", max_items));
  return numbers;
}

}  // namespace

std::vector<Address> read_addresses(const Setting& list, WithPorts ports,
                                    std::size_t max_addresses) {
  const auto parse = ports == WithPorts::yes ? Address::parse_range : Address::parse_host_range;
  std::vector<Address> addresses;
  std::set<std::string> seen;
  for (const Setting& item : list.items()) {
    for (const Address& address : item.as(parse)) {
      // Port 0 stands for a free port, which is another one each time.
      const bool any_port = ports == WithPorts::yes && address.port() == 0;
      if (!any_port && !seen.insert(address.text()).second)
        item.refuse(fmt::format("{} is listed twice",
                                address.port() != 0 ? address.text() : address.host()));
      addresses.push_back(address);
    }
    if (addresses.size() > max_addresses) break;
  }
  if (addresses.empty() || addresses.size() > max_addresses)
    list.refuse(fmt::format("it needs 1 to {} addresses", max_addresses));
  return addresses;
}

std::vector<Address> read_senders(const Setting& source, std::span<const Address> destinations) {
  const Setting* from = source.find("from");
  if (from == nullptr) return {};
  std::vector<Address> senders = read_addresses(*from, WithPorts::no, kMaxListedSenders);
  if (std::ranges::any_of(senders, &Address::is_multicast))
    from->refuse("it must be the sender's own address, not a multicast group");
  for (const Address& group : destinations) {
    if (group.is_multicast() && std::ranges::count(senders, group.family(), &Address::family) == 0)
      from->refuse(
          fmt::format("it and the group {} must both be IPv4, or both IPv6", group.host()));
  }
  return senders;
}

bool reads_nic_clock(const Setting& source) {
  const Setting* clock = source.find("timestamps");
  return clock != nullptr && clock->choice({"system", "nic"}) == 1;
}

PacketFilter read_filter(const Setting& source) {
  PacketFilter filter{read_numbers(source.find("port"), 1, 65535, kMaxPorts)};
  for (const std::uint16_t port : filter.ports) {
    if (std::ranges::count(filter.ports, port) > 1)
      source.find("port")->refuse(fmt::format("{} is listed twice", port));
  }
  filter.vlans = read_numbers(source.find("vlan"), 0, 4095, 2);
  if (const Setting* group = source.find("group")) {
    filter.groups = read_addresses(*group, WithPorts::no, kMaxListedAddresses);
    if (!std::ranges::all_of(filter.groups, &Address::is_multicast))
      group->refuse("it must be a multicast address, such as 239.1.2.3");
  }
  filter.from = read_senders(source, filter.groups);
  if (const Setting* type = source.find("ethertype")) {
    source.forbid({"port", "from", "group"},
                  "it needs UDP headers, which are not read with `ethertype`; remove it");
    const auto number = static_cast<std::uint16_t>(type->count(0x600, 0xffff));
    if (std::ranges::count(kTagTypes, number) > 0)
      type->refuse("that is a VLAN tag; give the type that follows it, and the id as `vlan`");
    filter.ether_type = number;
  }
  return filter;
}

RawOptions read_raw_options(const Setting& source) {
  const Setting& interface = source.require("interface", "eth1");
  if (interface.text().empty()) interface.refuse("it has no value; `ip link` lists the interfaces");
  interface.as(interface_index);
  RawOptions options{interface.text(), read_filter(source)};
  if (const Setting* promiscuous = source.find("promiscuous"))
    options.promiscuous = promiscuous->flag();
  return options;
}

}  // namespace headrace
