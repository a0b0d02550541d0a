#include "source/packet/filter_keys.hpp"

#include <algorithm>

#include "core/fragment.hpp"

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

std::optional<Address> read_sender(const Setting& source) {
  const Setting* from = source.find("from");
  return from != nullptr ? std::optional(from->as(Address::parse_host)) : std::nullopt;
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
    if (!address.is_multicast()) group->refuse("it must be a multicast address, such as 239.1.2.3");
    if (filter.from && filter.from->family() != address.family())
      group->refuse("it and `from` must both be IPv4, or both IPv6");
    filter.group = address;
  }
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

}  // namespace headrace
