#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "assemble/frame_key.hpp"
#include "assemble/frame_sink.hpp"
#include "assemble/sender_table.hpp"

namespace headrace {

/// Hashes of some placed payloads, which tell a copy of a packet from different data for the same
/// bytes. Reading every payload would cost more than all the rest of assembly, so the assembler
/// asks for them only where it expects to need them.
class Digests {
 public:
  /// The payload that was placed first, as another for the same bytes compares with it.
  struct Original {
    SenderIndex sender = 0;
    Time time;
    bool same = false;
  };

  Digests(const AssemblyRules& rules, FrameSink& sink);

  /// Makes `wants` true for the next few megabytes. A payload in GPU memory has to be copied back
  /// first, so those are read only with `in_any_memory`.
  void sample(bool in_any_memory);
  [[nodiscard]] bool wants(const Fragment& fragment) const {
    return budget_ > 0 && (in_any_memory_ || fragment.residence != Residence::device);
  }

  /// `packet` is the run and the unwrapped id. The fragment must not be coalesced.
  void add(FrameKey packet, const Fragment& fragment, SenderIndex sender);
  /// Gives nothing if no payload with this id, position and size is remembered.
  [[nodiscard]] std::optional<Original> compare(FrameKey packet, const Fragment& fragment);

 private:
  struct Entry {
    FrameKey packet;
    std::uint64_t hash = 0;
    Time time;
    std::uint32_t position = 0;
    std::uint16_t size = 0;
    SenderIndex sender = 0;
  };

  Entry& entry_for(FrameKey packet, const Fragment& fragment);
  std::uint64_t hash_of(const Fragment& fragment);

  FrameSink& sink_;
  Numbering numbering_;
  std::uint32_t bytes_for_each_id_;
  std::vector<Entry> entries_;
  std::vector<std::byte> fetched_;
  std::int64_t budget_ = 0;
  bool in_any_memory_ = false;
};

}  // namespace headrace
