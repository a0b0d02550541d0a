#pragma once

#include <cstdint>

#include "core/bytes.hpp"
#include "core/fragment.hpp"

namespace headrace {

/// Who sent a datagram, and where to.
struct Flow {
  SenderId sender;
  std::uint32_t group = 0;  ///< The `group_id` of the destination address.
  std::uint16_t port = 0;   ///< The destination's UDP port.

  auto operator<=>(const Flow&) const = default;
};

/// A UDP payload, or what follows an Ethernet header.
struct Datagram {
  Datagram() = default;
  Datagram(Bytes whole, Time arrival, const Flow& its_flow, Residence where = Residence::ring)
      : head(whole),
        body(whole.data()),
        time(arrival),
        flow(its_flow),
        size(static_cast<std::uint32_t>(whole.size())),
        residence(where) {}

  /// The part that the CPU can read: the whole datagram, or at least its header.
  Bytes head;
  /// The bytes from offset `body_at` on, at the address where the back end reads them. For
  /// `Residence::scattered`, it is the handle of a ScatteredBytes.
  const std::byte* body = nullptr;
  Time time;
  Flow flow;
  std::uint32_t size = 0;
  std::uint16_t body_at = 0;
  Residence residence = Residence::ring;
};

}  // namespace headrace
