#include "report/diagnosis.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace {

std::string stalled_output_fix(const Report& report) {
  // The group that has accounted for the fewest frames is the one that holds the pool.
  const auto slowest = std::ranges::min_element(report.groups, {}, [](const auto& group) {
    return std::pair(group.second.latest_only, group.second.total());
  });
  if (slowest == report.groups.end()) return "the output is full";
  return slowest->first == kFileGroup
             ? "the output is full, as the disk is too slow. Save to a faster one"
             : fmt::format("the output is full, as group {} is too slow. Add consumers to it",
                           slowest->first);
}

std::string no_buffer_fix(const Report& report) {
  if (report.outputs_stalled)
    return stalled_output_fix(report) +
           ", or set output.when_full: drop, so that only it loses frames";
  return fmt::format(
      "compute on {} is too slow for the stream. Lower the rate, or for bursts raise source.ring",
      report.device);
}

std::string no_credit_fix(const Report& report, const std::string& group) {
  // A live source cannot wait, so `when_full: wait` would only spread the loss over all groups.
  return fmt::format("{}{}",
                     group == kFileGroup ? "the disk is too slow. Save to a faster one"
                                         : "it is too slow. Add consumers to it",
                     report.live ? "" : ", or set output.when_full: wait");
}

std::vector<std::string> port_notes(const Report& report, std::uint64_t window, bool at_random) {
  std::vector<std::string> notes;
  std::uint64_t max_placed = 0;
  for (const PortReport& port : report.ports)
    max_placed = std::max(max_placed, port.packets.placed);
  const bool lossy = report.frames.incomplete + report.frames.missing > 0;
  for (const auto& [name, packets, behind] : report.ports) {
    if (packets.lost_before_receive > 0) {
      notes.push_back(
          fmt::format("the kernel dropped {} messages for {}; where it merges datagrams, one may "
                      "have held several",
                      format_count(packets.lost_before_receive), name));
    }
    if (report.ports.size() == 1 || !lossy || at_random) continue;
    if (packets.placed == 0 && max_placed > 0) {
      notes.push_back(fmt::format("nothing from {} was placed", name));
    } else if (behind > window + report.ports.size()) {
      notes.push_back(
          fmt::format("{} stopped or lags: it ended {} frames behind", name, format_count(behind)));
    } else if (packets.placed < max_placed) {
      notes.push_back(fmt::format("{} had {} fewer packets placed than the busiest port", name,
                                  format_count(max_placed - packets.placed)));
    }
  }
  return notes;
}

std::vector<std::string> assembly_notes(const AssemblyCounters& counters,
                                        const AssemblyRules& rules, bool overloaded) {
  std::vector<std::string> notes;
  PacketCounts packets;
  for (const PortCounters& port : counters.ports) packets += port.packets;
  if (counters.odd_packet_bytes != 0) {
    notes.push_back(
        fmt::format("`sequence` needs payloads of one size, but {} bytes came after {}; "
                    "pick the stream's packets with layout.accept: {{length: N}}",
                    counters.odd_packet_bytes, counters.packet_bytes));
  }
  if (overloaded) return notes;
  if (counters.frames.complete == 0 && counters.frames.incomplete > 0) {
    notes.push_back(
        fmt::format("no frame was complete: the best had {} of its {} bytes. Unless "
                    "packets were lost, check frame.shape, frame.dtype and the layout",
                    counters.fullest_incomplete, rules.frame_bytes));
  }
  if (packets.stray + packets.duplicate > packets.placed) {
    notes.emplace_back(
        "most packets were strays or duplicates; check layout.frame_id, layout.frame_step, "
        "layout.position and their fields' byte order");
  } else if (counters.frames.missing >
             8 * (counters.frames.complete + counters.frames.incomplete)) {
    notes.emplace_back(
        "most ids were missing; if they do not rise by 1, set layout.frame_step, or "
        "check the id field's byte order");
  }
  return notes;
}

bool OverloadWatch::due(const std::string& condition, std::uint64_t count, Time time) {
  Condition& known = conditions_[condition];
  if (std::exchange(known.count, count) == count || time < known.quiet_until) return false;
  known.quiet_until = time + known.pause;
  known.pause = std::min<Duration>(2 * known.pause, 1h);
  return true;
}

void OverloadWatch::look(const Report& report, Time time) {
  if (due("no_buffer", report.packets.no_buffer, time)) {
    log::warn("{} packets dropped so far (no_buffer): {}", format_count(report.packets.no_buffer),
              no_buffer_fix(report));
  }
  if (due("socket", report.packets.lost_before_receive, time) && !report.outputs_stalled) {
    log::warn("the kernel or the NIC has dropped {} messages so far (lost_before_receive): {}",
              format_count(report.packets.lost_before_receive), kFullSocketFix);
  }
  for (const auto& [name, counts] : report.groups) {
    if (!due("group " + name, counts.no_credit, time)) continue;
    log::warn("{} frames dropped so far for group {} (no_credit): {}",
              format_count(counts.no_credit), name, no_credit_fix(report, name));
  }
}

}  // namespace headrace
