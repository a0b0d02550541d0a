#pragma once

#include <cstdint>

#include "core/bytes.hpp"
#include "core/fragment.hpp"

namespace headrace {

/// A UDP payload, or what follows an Ethernet header.
struct Datagram {
  Datagram() = default;
  Datagram(Bytes whole, Time arrival, std::uint16_t to_port, Residence where = Residence::ring)
      : head(whole),
        body(whole.data()),
        time(arrival),
        size(static_cast<std::uint32_t>(whole.size())),
        port(to_port),
        residence(where) {}

  /// The part that the CPU can read: the whole datagram, or at least its header.
  Bytes head;
  /// The bytes from offset `body_at` on, at the address where the back end reads them.
  const std::byte* body = nullptr;
  Time time;
  std::uint32_t size = 0;
  std::uint16_t body_at = 0;
  std::uint16_t port = 0;
  Residence residence = Residence::ring;
};

}  // namespace headrace
