#include "report/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json_text.hpp"
#include "core/units.hpp"
#include "report/counter_names.hpp"
#include "report/path_json.hpp"
#include "report/slow_stage.hpp"

namespace headrace {
namespace {

using Json = nlohmann::ordered_json;

template <typename Counts, std::size_t N>
Json to_json(const Counts& counts, const std::array<CounterName<Counts>, N>& names) {
  Json json;
  for (const auto& counter : names) json[counter.key] = counts.*counter.count;
  return json;
}

template <typename Counts, std::size_t N>
std::string to_text(const std::string& title, const Counts& counts,
                    const std::array<CounterName<Counts>, N>& names) {
  std::string text = title + "\n";
  for (const auto& counter : names) {
    if (counts.*counter.count == 0 && !counter.always_shown) continue;
    text += fmt::format("  {:<20}{:>14}  {}\n", counter.key, format_count(counts.*counter.count),
                        counter.meaning);
  }
  return text;
}

Json to_json(const AcquisitionsReport& all) {
  Json json{{"done", all.done},
            {"failed", all.failed},
            {"written", all.written},
            {"dropped", all.dropped},
            {"latest", nullptr}};
  if (!all.latest) return json;
  const AcquisitionsReport::Latest& latest = *all.latest;
  Json frames{
      {"expected", latest.info.frames}, {"written", latest.written}, {"dropped", latest.dropped}};
  frames.update(to_json(latest.frames, kFrameCounters));
  json["latest"] = {{"id", latest.info.id},     {"state", latest.state},
                    {"file", latest.info.file}, {"metadata", Json::parse(latest.info.metadata)},
                    {"frames", frames},         {"error", latest.error}};
  return json;
}

/// The default group is reported even if nobody uses it, and then its frames are no loss.
bool in_use(const GroupLedger::value_type& group) {
  return group.first != kDefaultGroup || has_had_consumers(group.second);
}

}  // namespace

std::uint64_t Report::lost_by(const std::string& group) const {
  const auto found = groups.find(group);
  if (found == groups.end() || !in_use(*found) || found->second.latest_only) return 0;
  const auto early = before_joining.find(group);
  const GroupCounts& counts = found->second;
  return counts.lost() -
         (early == before_joining.end() ? 0 : std::min(early->second, counts.no_consumer));
}

std::uint64_t Report::lost_at_output() const {
  std::uint64_t largest = acquisitions.dropped;
  for (const auto& group : groups) largest = std::max(largest, lost_by(group.first));
  return largest;
}

bool Report::balanced() const {
  return packets.balanced() && frames.balanced() &&
         std::ranges::all_of(
             groups, [&](const auto& group) { return group.second.total() == frames.published; });
}

std::uint64_t Report::processed_bytes() const { return frames_processed() * frame_bytes; }

std::string Report::json() const {
  Json json{
      {"packets", to_json(packets, kPacketCounters)},
      {"frames", to_json(frames, kFrameCounters)},
      {"restarts", restarts},
      {"groups", Json::object()},
      {"pool", {{"bytes", pool.bytes}, {"in_use", pool.in_use}, {"quarantined", pool.quarantined}}},
      {"ports", Json::array()},
      {"device", device},
      {"memory", memory},
      {"cores", cores},
      {"connections", Json::array()},
      {"seconds", in_seconds(elapsed)},
      {"gbit_per_s", gbit_per_second(processed_bytes(), elapsed)},
      {"bytes", {{"processed", processed_bytes()}, {"published", published_bytes}}},
      {"notes", notes},
      {"stages", Json::array()},
      {"from_frames", from_frames},
      {"acquisitions", to_json(acquisitions)}};
  if (const auto slow = find_slow_stage(*this)) json["notes"].push_back(slow->fix());
  for (const StageLoad& stage : stages)
    json["stages"].push_back({{"name", stage.name}, {"busy_seconds", in_seconds(stage.busy)}});
  for (const auto& [name, counts] : groups) json["groups"][name] = to_json(counts, kGroupCounters);
  for (const Connection& connection : connections) {
    Json entry{{"consumer", connection.consumer}, {"group", connection.group}};
    entry.update(path_keys(connection.path));
    json["connections"].push_back(entry);
  }
  for (const PortReport& port : ports) {
    json["ports"].push_back({{"name", port.name},
                             {"packets", to_json(port.packets, kPacketCounters)},
                             {"frames_behind", port.frames_behind}});
  }
  return json_text(json, 2) + "\n";
}

std::string Report::ledger() const {
  std::string text = from_frames ? to_text("Frames", frames, kUpstreamFrameCounters)
                                 : to_text("Packets", packets, kPacketCounters) +
                                       to_text("Frames", frames, kFrameCounters);
  if (from_frames && packets.received > 0)
    text = to_text("Messages", packets, kMessageCounters) + text;
  for (const auto& group : groups) {
    if (in_use(group))
      text += to_text("Frames for group " + group.first, group.second, kGroupCounters);
  }
  if (acquisitions.latest) {
    text += fmt::format("Acquisitions: {} done and {} failed, with {} frame(s) written.\n",
                        format_count(acquisitions.done), format_count(acquisitions.failed),
                        format_count(acquisitions.written));
  }
  if (restarts > 0) text += fmt::format("The sender restarted {} time(s).\n", restarts);
  if (const auto slow = find_slow_stage(*this))
    text += fmt::format("Bottleneck: {}.\n", slow->fix());
  if (frames_processed() == 0) return text + "No frame was published.\n";
  const std::uint64_t lost = frames_lost();
  std::string summary = "No frame was lost.";
  if (lost > 0)
    summary =
        fmt::format("{} {} lost.", format_count(lost), lost == 1 ? "frame was" : "frames were");
  // Frames before the first and after the last one placed leave no gap in the ids.
  const std::uint64_t unplaced = packets.malformed + packets.late + packets.stray +
                                 packets.no_buffer + packets.lost_before_receive;
  if (lost == 0 && unplaced > 0) {
    summary = fmt::format("The ids have no gap, but {} {} went into no frame.",
                          format_count(unplaced), from_frames ? "messages" : "packets");
  }
  if (frames.incomplete > frames.discarded) summary += " Some frames are incomplete.";
  if (frames.published == 0) {
    summary += " All that were processed were vetoed.";
  } else if (std::ranges::none_of(groups, in_use) && acquisitions.written == 0) {
    summary += " No consumer or --save received any frame.";
  }
  if (published_bytes != processed_bytes())
    summary += fmt::format(" The output of the stages was {}.", format_size(published_bytes));
  return text + fmt::format("{} in {:.3g} s: {:.2f} Gbit/s on {}. {}\n",
                            format_size(processed_bytes()), in_seconds(elapsed),
                            gbit_per_second(processed_bytes(), elapsed), device, summary);
}

std::string Report::progress(const Report& earlier, Duration since) const {
  return fmt::format("{:>11} frames  {:7.2f} Gbit/s  {} lost{}  {}{}{}{}",
                     format_count(frames_processed()),
                     gbit_per_second(processed_bytes() - earlier.processed_bytes(), since),
                     format_count(frames_lost()),
                     frames.vetoed > 0 ? "  " + format_count(frames.published) + " kept" : "",
                     health.state_name(), health.bottleneck == Health::Step::none ? "" : " at ",
                     health.bottleneck_name(), health.stage.empty() ? "" : ": " + health.stage);
}

}  // namespace headrace
