// Writes the counters that were found in an unknown header as a frame and a layout.
#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "tools/inspect/counters.hpp"
#include "tools/inspect/records.hpp"

namespace headrace::inspect {

/// The packets that are taken to be data: those of size `full`, and those of size `last`, with
/// which a frame may end. `last` is 0 if frames have no shorter last packet.
struct Selection {
  Selection(const Samples& samples, std::uint32_t full_size, std::uint32_t last_size);

  std::uint32_t full;
  std::uint32_t last;
  const Samples& all;
  Samples packets;
  std::optional<Records> records;
};

/// The line for a field. `carries` says that more than one of its bytes was seen to change.
YamlLine declare(std::string_view name, const Field& field, bool carries);
std::string describe_field(const Field& field);
/// Leaves out the datagrams that are not selected, if there are any.
void add_accept(const Selection& selection, Guess& guess);

/// Returns nothing if the packets have no room for a payload. `known` gives the payload's bounds if
/// the format does.
std::optional<Guess> write_guess(const Selection& selection, const Framing& framing,
                                 const std::optional<PayloadBounds>& known = {});
/// The guess for packets without any counter.
Guess write_arrival_guess(const Selection& selection);

}  // namespace headrace::inspect
