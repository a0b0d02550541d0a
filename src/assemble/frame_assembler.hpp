#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "assemble/frame_sink.hpp"
#include "core/ledger.hpp"

namespace headrace {

struct PortCounters {
  PacketCounts packets;
  std::uint64_t behind = 0;  ///< How many frames its latest packet is behind the leading port.
};

struct AssemblyCounters {
  std::vector<PortCounters> ports;
  FrameCounts frames;
  std::uint64_t restarts = 0;
  /// In a stream that counts packets: the payload size, and the first other one seen.
  std::uint32_t packet_bytes = 0;
  std::uint32_t odd_packet_bytes = 0;
  /// The largest number of bytes that any incomplete frame received.
  std::uint32_t fullest_incomplete = 0;
};

/// Decides which frame each fragment belongs to, if any, and when frames close. It has no I/O,
/// threads or clock of its own: time comes from the fragments and from `advance`, so the same input
/// always gives the same frames. One thread uses it.
///
/// By the end of `finish`, each packet that it took is counted exactly once, as placed, duplicate,
/// late, stray or malformed. Any call that can close a frame may block in `FrameSink::deliver`.
class FrameAssembler {
 public:
  virtual ~FrameAssembler() = default;

  /// Takes the packets of a fragment, which may be coalesced. With `may_wait`, it stops if the
  /// fragment's port has to wait for another port. It then shortens `coalesced` to the packets that
  /// are left and returns false, and the caller offers them again later.
  virtual bool add_coalesced(Fragment& coalesced, bool may_wait) = 0;
  /// Moves the clock of one port, or of all. The caller must have added every packet that arrived
  /// there before `time`, or frames would time out while their packets wait in a queue.
  virtual void advance(std::uint16_t port, Time time) = 0;
  virtual void advance(Time time) = 0;
  /// Says that no more packets will come on this port, so that nothing waits for it.
  virtual void end(std::uint16_t port) = 0;
  /// Resolves the held packets and closes every open frame, at the end of the stream.
  virtual void finish() = 0;

  [[nodiscard]] virtual AssemblyCounters counters() const = 0;
};

/// Makes the kind of assembler that the rules call for.
std::unique_ptr<FrameAssembler> make_assembler(const AssemblyRules& rules, FrameSink& sink);

}  // namespace headrace
