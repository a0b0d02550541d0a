// The name and meaning of each count, for reports and metrics alike.
#pragma once

#include <array>

#include "core/ledger.hpp"

namespace headrace {

template <typename Counts>
struct CounterName {
  const char* key;
  std::uint64_t Counts::* count;
  const char* meaning;
  bool always_shown = false;
};

inline constexpr std::array<CounterName<PacketCounts>, 9> kPacketCounters{{
    {"received", &PacketCounts::received, "reached the relay", true},
    {"placed", &PacketCounts::placed, "went into a frame", true},
    {"filtered", &PacketCounts::filtered, "were other traffic"},
    {"malformed", &PacketCounts::malformed, "did not fit the layout"},
    {"duplicate", &PacketCounts::duplicate, "had already arrived"},
    {"late", &PacketCounts::late, "came after their frame had closed"},
    {"stray", &PacketCounts::stray, "had an id far from the stream's"},
    {"no_buffer", &PacketCounts::no_buffer, "found the relay's buffers full"},
    {"lost_before_receive", &PacketCounts::lost_before_receive, "were dropped by the kernel"},
}};

/// The same for the messages that bring a source's frames.
inline constexpr auto kMessageCounters = [] {
  auto names = kPacketCounters;
  names[1].meaning = "were used";
  names[3].meaning = "were not valid";
  return names;
}();

inline constexpr std::array<CounterName<FrameCounts>, 7> kFrameCounters{{
    {"complete", &FrameCounts::complete, "had all their packets", true},
    {"incomplete", &FrameCounts::incomplete, "lacked some packets"},
    {"missing", &FrameCounts::missing, "were never seen"},
    {"discarded", &FrameCounts::discarded,
     "were thrown away as incomplete, or as the run broke off"},
    {"vetoed", &FrameCounts::vetoed, "were vetoed by a stage"},
    {"merged", &FrameCounts::merged, "were folded into another frame by a stage"},
    {"published", &FrameCounts::published, "were processed and offered to consumers", true},
}};

/// The same for a relay whose source gives frames.
inline constexpr auto kUpstreamFrameCounters = [] {
  auto names = kFrameCounters;
  names[0].meaning = "came whole";
  names[1].meaning = "came incomplete from upstream";
  names[2].meaning = "were lost upstream";
  return names;
}();

inline constexpr std::array<CounterName<GroupCounts>, 6> kGroupCounters{{
    {"delivered", &GroupCounts::delivered, "were received and released by a consumer", true},
    {"no_consumer", &GroupCounts::no_consumer, "came while nobody was connected"},
    {"no_credit", &GroupCounts::no_credit, "were dropped because the group was too slow"},
    {"skipped", &GroupCounts::skipped, "were passed over for a later one"},
    {"declined", &GroupCounts::declined, "were declined"},
    {"unconfirmed", &GroupCounts::unconfirmed, "were sent but never confirmed"},
}};

}  // namespace headrace
