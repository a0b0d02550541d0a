#include "pipeline/diagnosis.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr const char* kFullSocketCure =
    "a buffer is full. Spread the stream over more ports, or raise source.socket_buffer and the "
    "sysctl net.core.rmem_max (for ethernet: source.ring, and `ethtool -G`)";

std::string no_buffer_cure(const Report& report, bool outputs_stalled) {
  if (outputs_stalled)
    return "the output is full. Speed up the consumers, or set output.when_full: drop";
  return fmt::format(
      "compute on {} is too slow for the stream. Lower the rate, or for bursts raise source.ring",
      report.device);
}

std::string no_credit_cure(const std::string& group) {
  return fmt::format("{}, or set output.when_full: wait",
                     group == kFileGroup ? "the disk is too slow. Save to a faster one"
                                         : "it is too slow. Add consumers to it");
}

std::optional<Health> loss_at_output(const Report& report, const Report& earlier) {
  for (const auto& [name, counts] : report.groups) {
    const auto known = earlier.groups.find(name);
    if (known == earlier.groups.end() || counts.latest_only) continue;
    const auto losing = [&group = name](const std::string& why) {
      return Health{"losing", "deliver", fmt::format("Group {} loses frames: {}", group, why)};
    };
    if (counts.no_credit > known->second.no_credit) return losing(no_credit_cure(name));
    if (counts.unconfirmed > known->second.unconfirmed)
      return losing("a consumer went away with some");
    if (has_had_consumers(known->second) && counts.no_consumer > known->second.no_consumer)
      return losing("it has no consumer. Start one");
  }
  return std::nullopt;
}

}  // namespace

Health health_of(const Report& report, const Report& earlier, bool outputs_stalled) {
  const auto rose = [&](std::uint64_t PacketCounts::* count) {
    return report.packets.*count > earlier.packets.*count;
  };
  // Causes come before their effects: a full output fills the rings, and those leave gaps.
  if (rose(&PacketCounts::no_buffer) ||
      (outputs_stalled && rose(&PacketCounts::lost_before_receive))) {
    return {"losing", outputs_stalled ? "deliver" : "process",
            "Packets are dropped: " + no_buffer_cure(report, outputs_stalled)};
  }
  if (rose(&PacketCounts::lost_before_receive))
    return {"losing", "receive",
            fmt::format("The kernel or the NIC drops packets: {}", kFullSocketCure)};
  if (rose(&PacketCounts::malformed))
    return {"losing", "assemble",
            "Packets do not fit the layout. Check it with `headrace inspect`"};
  if (rose(&PacketCounts::late))
    return {"losing", "assemble",
            "Packets come after their frame has closed. Raise assemble.window or assemble.timeout"};
  if (report.frames.missing + report.frames.incomplete >
      earlier.frames.missing + earlier.frames.incomplete)
    return {"losing", "assemble",
            "Packets never reach the relay. Check the sender, the switch and the NIC's counters"};
  if (auto health = loss_at_output(report, earlier)) return *health;
  if (outputs_stalled)
    return {"held_back", "deliver", "The stream waits for its consumers or its disk"};
  if (!rose(&PacketCounts::received)) return {"idle", "", "No packets are arriving"};
  if (!rose(&PacketCounts::placed))
    return {"losing", "assemble", "Packets arrive, but none goes into a frame. Check the layout"};
  const bool taken = std::ranges::any_of(
      report.groups, [](const auto& group) { return has_had_consumers(group.second); });
  return {"flowing", "",
          taken ? "Nothing is being lost" : "Frames are made, but no consumer has taken any"};
}

std::vector<std::string> port_notes(const Report& report, std::uint64_t window, bool at_random) {
  std::vector<std::string> notes;
  std::uint64_t most_placed = 0;
  for (const PortReport& port : report.ports)
    most_placed = std::max(most_placed, port.packets.placed);
  const bool lossy = report.frames.incomplete + report.frames.missing > 0;
  for (const auto& [name, packets, behind] : report.ports) {
    if (packets.lost_before_receive > 0) {
      notes.push_back(
          fmt::format("the kernel dropped {} messages for {}; where it merges datagrams, one may "
                      "have held several",
                      format_count(packets.lost_before_receive), name));
    }
    if (report.ports.size() == 1 || !lossy || at_random) continue;
    if (packets.placed == 0 && most_placed > 0) {
      notes.push_back(fmt::format("nothing from {} was placed", name));
    } else if (behind > window + report.ports.size()) {
      notes.push_back(
          fmt::format("{} stopped or lags: it ended {} frames behind", name, format_count(behind)));
    } else if (packets.placed < most_placed) {
      notes.push_back(fmt::format("{} had {} packets fewer placed than the fullest port", name,
                                  format_count(most_placed - packets.placed)));
    }
  }
  return notes;
}

std::vector<std::string> assembly_notes(const AssemblyTally& tally, const AssemblyRules& rules,
                                        bool overloaded) {
  std::vector<std::string> notes;
  PacketCounts packets;
  for (const PortTally& port : tally.ports) packets += port.packets;
  if (tally.odd_packet_bytes != 0) {
    notes.push_back(
        fmt::format("`sequence` needs payloads of one size, but {} bytes came after {}; "
                    "pick the stream's packets with layout.accept: {{length: N}}",
                    tally.odd_packet_bytes, tally.packet_bytes));
  }
  if (overloaded) return notes;
  if (tally.frames.complete == 0 && tally.frames.incomplete > 0) {
    notes.push_back(
        fmt::format("no frame was complete: the fullest had {} of its {} bytes. Unless "
                    "packets were lost, check frame.shape, frame.dtype and the layout",
                    tally.fullest_incomplete, rules.frame_bytes));
  }
  if (packets.stray + packets.duplicate > packets.placed) {
    notes.emplace_back(
        "most packets were strays or duplicates; check layout.frame_id, layout.frame_step, "
        "layout.position and their fields' byte order");
  } else if (tally.frames.missing > 8 * (tally.frames.complete + tally.frames.incomplete)) {
    notes.emplace_back(
        "most ids were missing; if they do not rise by 1, set layout.frame_step, or "
        "check the id field's byte order");
  }
  return notes;
}

bool OverloadWatch::due(const std::string& trouble, std::uint64_t count, Time time) {
  Trouble& known = troubles_[trouble];
  if (std::exchange(known.count, count) == count || time < known.quiet_until) return false;
  known.quiet_until = time + known.pause;
  known.pause = std::min<Duration>(2 * known.pause, 1h);
  return true;
}

void OverloadWatch::look(const Report& report, bool outputs_stalled, Time time) {
  if (due("no_buffer", report.packets.no_buffer, time)) {
    log::warn("{} packets dropped so far (no_buffer): {}", format_count(report.packets.no_buffer),
              no_buffer_cure(report, outputs_stalled));
  }
  if (due("socket", report.packets.lost_before_receive, time) && !outputs_stalled) {
    log::warn("the kernel or the NIC has dropped {} messages so far (lost_before_receive): {}",
              format_count(report.packets.lost_before_receive), kFullSocketCure);
  }
  for (const auto& [name, counts] : report.groups) {
    if (!due("group " + name, counts.no_credit, time)) continue;
    log::warn("{} frames dropped so far for group {} (no_credit): {}",
              format_count(counts.no_credit), name, no_credit_cure(name));
  }
}

}  // namespace headrace
