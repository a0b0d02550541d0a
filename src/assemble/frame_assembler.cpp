#include "assemble/frame_assembler.hpp"

#include <algorithm>

#include "assemble/assembler.hpp"
#include "assemble/delimited_assembler.hpp"

namespace headrace {

AssemblyCounters& AssemblyCounters::operator+=(const AssemblyCounters& later) {
  ports.resize(std::max(ports.size(), later.ports.size()));
  for (std::size_t port = 0; port < later.ports.size(); ++port) {
    ports[port].packets += later.ports[port].packets;
    ports[port].behind = later.ports[port].behind;
  }
  for (const auto count : {&FrameCounts::complete, &FrameCounts::incomplete, &FrameCounts::missing,
                           &FrameCounts::discarded})
    frames.*count += later.frames.*count;
  restarts += later.restarts;
  if (later.packet_bytes != 0) packet_bytes = later.packet_bytes;
  if (odd_packet_bytes == 0) odd_packet_bytes = later.odd_packet_bytes;
  fullest_incomplete = std::max(fullest_incomplete, later.fullest_incomplete);
  return *this;
}

std::unique_ptr<RunAssembler> make_assembler(const AssemblyRules& rules, FrameSink& sink) {
  if (rules.starts_frame || rules.ends_frame)
    return std::make_unique<DelimitedAssembler>(rules, sink);
  return std::make_unique<Assembler>(rules, sink);
}

}  // namespace headrace
