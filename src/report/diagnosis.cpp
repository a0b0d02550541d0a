#include "report/diagnosis.hpp"

#include <algorithm>
#include <string_view>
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
  if (slowest->first == kStream2Group)
    return "the output is full, as its ZeroMQ peer is too slow or absent";
  // An acquisition's file has no group, so it is the one if no group lags.
  const bool no_group_lags = slowest->second.total() >= report.frames.published;
  return slowest->first == kFileGroup || (report.acquisitions.under_way && no_group_lags)
             ? "the output is full, as the disk is too slow. Save to a faster one"
             : fmt::format("the output is full, as group {} is too slow. Add consumers to it",
                           slowest->first);
}

std::string overload_fix(const Report& report, const std::optional<SlowStage>& slow) {
  if (report.outputs_stalled)
    return stalled_output_fix(report) +
           ", or set output.when_full: drop, so that only it loses frames";
  if (slow) return slow->fix();
  return fmt::format("compute on {} is too slow for the stream. Lower the rate{}", report.device,
                     report.from_frames ? "" : ", or for bursts raise source.ring");
}

bool holds_upstream_back(const Report& report, const std::optional<SlowStage>& slow) {
  return report.from_frames && !report.source_recorded &&
         (report.outputs_stalled || report.source_held_back || slow);
}

std::string no_credit_fix(const Report& report, const std::string& group) {
  // A live source cannot wait, so `when_full: wait` would only spread the loss over all groups.
  return fmt::format("{}{}",
                     group == kFileGroup      ? "the disk is too slow. Save to a faster one"
                     : group == kStream2Group ? "its ZeroMQ peer is too slow or absent"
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

void OverloadWatch::look_at_input(const Report& report, Time time) {
  const std::optional<SlowStage> slow = find_slow_stage(report, previous_);
  const PacketCounts& packets = report.packets;
  // An overload that began just before this look shows in the stages' times only at the next.
  const bool sheds = packets.no_buffer + packets.lost_before_receive >
                     previous_.packets.no_buffer + previous_.packets.lost_before_receive;
  deferred_ = sheds && !deferred_ && !slow && !report.outputs_stalled && !report.stages.empty();
  if (deferred_) return;
  if (due("no_buffer", packets.no_buffer, time)) {
    log::warn("{} packets dropped so far (no_buffer): {}", format_count(packets.no_buffer),
              overload_fix(report, slow));
  }
  if (due("socket", packets.lost_before_receive, time) && !report.outputs_stalled) {
    log::warn("the kernel or the NIC has dropped {} messages so far (lost_before_receive): {}",
              format_count(packets.lost_before_receive), slow ? slow->fix() : kFullSocketFix);
  }
  if (holds_upstream_back(report, slow) && report.frames.missing > previous_.frames.missing) {
    if (due("upstream", report.frames.missing, time)) {
      log::warn("{} frames lost upstream so far (missing), as this relay takes them too slowly: {}",
                format_count(report.frames.missing), overload_fix(report, slow));
    }
  } else if (slow && !report.live && !report.outputs_stalled &&
             due("held back", ++looks_held_back_, time)) {
    log::warn("the source waits: {}", slow->fix());
  }
}

void OverloadWatch::look(const Report& report, Time time) {
  look_at_input(report, time);
  previous_ = report;
  for (const auto& [name, counts] : report.groups) {
    if (!due("group " + name, counts.no_credit, time)) continue;
    log::warn("{} frames dropped so far for group {} (no_credit): {}",
              format_count(counts.no_credit), name, no_credit_fix(report, name));
  }
}

}  // namespace headrace
