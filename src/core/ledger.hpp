// The counters that account for every packet and frame. docs/reports.md defines each.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "headrace/delivery.hpp"

namespace headrace {

struct PacketCounts {
  /// This is counted where packets enter, independently of the rest, so that `balanced` is a real
  /// check.
  std::uint64_t received = 0;
  std::uint64_t placed = 0;
  std::uint64_t filtered = 0;
  std::uint64_t malformed = 0;
  std::uint64_t duplicate = 0;
  std::uint64_t late = 0;
  std::uint64_t stray = 0;
  std::uint64_t no_buffer = 0;
  std::uint64_t lost_before_receive = 0;

  PacketCounts& operator+=(const PacketCounts& other) {
    received += other.received;
    placed += other.placed;
    filtered += other.filtered;
    malformed += other.malformed;
    duplicate += other.duplicate;
    late += other.late;
    stray += other.stray;
    no_buffer += other.no_buffer;
    lost_before_receive += other.lost_before_receive;
    return *this;
  }

  [[nodiscard]] bool balanced() const {
    return received == placed + filtered + malformed + duplicate + late + stray + no_buffer;
  }
};

struct FrameCounts {
  std::uint64_t complete = 0;
  std::uint64_t incomplete = 0;
  std::uint64_t missing = 0;
  std::uint64_t discarded = 0;
  std::uint64_t vetoed = 0;
  std::uint64_t merged = 0;
  std::uint64_t published = 0;

  [[nodiscard]] std::uint64_t lost() const { return missing + discarded; }
  [[nodiscard]] bool balanced() const {
    return complete + incomplete == discarded + vetoed + merged + published;
  }
};

/// How long one stage has kept the pipeline busy.
struct StageLoad {
  std::string name;
  std::chrono::nanoseconds busy{};
};

struct Connection {
  std::string consumer;
  std::string group;
  PathInfo path;
  bool present = true;
};

struct PoolCounts {
  std::uint64_t bytes = 0;
  std::uint64_t in_use = 0;
  std::uint64_t quarantined = 0;
};

/// Whether any frame has been meant for a consumer of the group.
inline bool has_had_consumers(const GroupCounts& counts) {
  return counts.total() != counts.no_consumer;
}

using GroupLedger = std::map<std::string, GroupCounts>;

inline constexpr const char* kDefaultGroup = "default";
inline constexpr const char* kPreviewGroup = "preview";
inline constexpr const char* kFileGroup = "file";
/// No consumer's group can have a colon, so none can share this row of the report.
inline constexpr const char* kStream2Group = "output:stream2";

}  // namespace headrace
