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
  /// Adds the counts of a later run.
  AssemblyCounters& operator+=(const AssemblyCounters& later);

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

/// An assembler whose stream can be cut between two frames, for another to go on from there.
class RunAssembler : public FrameAssembler {
 public:
  struct NextRun {
    std::uint32_t restarts = 0;  ///< That of its first frames.
    std::uint64_t frames = 0;    ///< How many the sender is to send, or 0 if that is not known.
  };

  /// From now on, `add_coalesced` refuses the packets of frames that have not begun.
  virtual void stop_opening_frames() = 0;
  [[nodiscard]] virtual bool has_open_frames() const = 0;
  /// After `finish`, makes an assembler for the same sink, which knows nothing of these packets.
  [[nodiscard]] virtual std::unique_ptr<RunAssembler> next_run(const NextRun& run) const = 0;
};

/// Makes the kind of assembler that the rules call for.
std::unique_ptr<RunAssembler> make_assembler(const AssemblyRules& rules, FrameSink& sink);

/// Removes the first packets of a coalesced fragment, with their ids and their kept fields.
inline void drop_packets(Fragment& coalesced, std::uint16_t count, const AssemblyRules& rules) {
  const bool own_ids = rules.numbering.has_own_id(coalesced.size, rules.frame_bytes);
  const std::uint32_t position = coalesced.position;
  coalesced.drop_front(count);
  if (own_ids || rules.fields_of_every_packet)
    coalesced.kept += std::size_t{count} * rules.carried_fields();
  if (!own_ids) return;
  coalesced.position = position;
  coalesced.id += count * rules.numbering.packet_step(coalesced.size);
}

}  // namespace headrace
