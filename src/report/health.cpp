#include "report/health.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <optional>

#include "report/diagnosis.hpp"

namespace headrace {
namespace {

class HealthCheck {
 public:
  HealthCheck(const Report& report, const Report& earlier)
      : report_(report), earlier_(earlier), slow_(find_slow_stage(report, earlier)) {}

  Health evaluate() {
    if (report_.from_frames) {
      check_upstream();
    } else {
      check_input();
    }
    for (const auto& [name, counts] : report_.groups) {
      const auto known = earlier_.groups.find(name);
      if (known != earlier_.groups.end() && !counts.latest_only)
        check_group(name, counts, known->second);
    }
    check_acquisitions();
    Health health = losses_.empty() ? without_loss() : worst_loss();
    if (slow_ && health.bottleneck == Step::process) health.stage = slow_->name;
    return health;
  }

 private:
  using State = Health::State;
  using Step = Health::Step;
  struct Loss {
    std::uint64_t frames;
    Step step;
    std::string text;
  };
  static constexpr std::size_t kMaxLossesListed = 3;
  // The rings can hide a stage that is too slow for minutes.
  static constexpr double kFallingBehindShare = 0.95;

  static std::uint64_t rise(std::uint64_t count, std::uint64_t before) {
    return count - std::min(before, count);
  }
  [[nodiscard]] std::uint64_t rise(std::uint64_t PacketCounts::* count) const {
    return rise(report_.packets.*count, earlier_.packets.*count);
  }
  [[nodiscard]] std::uint64_t rise(std::uint64_t FrameCounts::* count) const {
    return rise(report_.frames.*count, earlier_.frames.*count);
  }

  [[nodiscard]] Step overloaded_step() const {
    return report_.outputs_stalled ? Step::deliver : Step::process;
  }

  void check_upstream() {
    const std::uint64_t missing = rise(&FrameCounts::missing);
    const std::uint64_t damaged = missing + rise(&FrameCounts::incomplete);
    if (missing > 0 && holds_upstream_back(report_, slow_)) {
      losses_.push_back({damaged, overloaded_step(),
                         "Frames are lost upstream, as this relay takes them too slowly: " +
                             overload_fix(report_, slow_)});
    } else if (damaged > 0) {
      losses_.push_back({damaged, Step::receive,
                         report_.source_recorded
                             ? "Frames were lost or incomplete when they were recorded"
                             : "Frames are lost or incomplete upstream. Check the health of the "
                               "relay that they come from"});
    }
  }

  void check_input() {
    const std::uint64_t damaged = rise(&FrameCounts::missing) + rise(&FrameCounts::incomplete);
    const std::uint64_t shed = rise(&PacketCounts::no_buffer);
    const std::uint64_t dropped = rise(&PacketCounts::lost_before_receive);
    // Dropped packets show as lost frames only once later ones get through.
    const std::uint64_t per_frame =
        report_.packets.placed /
        std::max<std::uint64_t>(report_.frames.complete + report_.frames.incomplete, 1);
    const std::uint64_t frames =
        std::max(damaged, (shed + dropped) / std::max<std::uint64_t>(per_frame, 1));
    // Causes are tested before their effects: a full output fills the rings, and full rings leave
    // gaps.
    if (shed > 0 || ((report_.outputs_stalled || slow_) && dropped > 0)) {
      losses_.push_back(
          {frames, overloaded_step(), "Packets are dropped: " + overload_fix(report_, slow_)});
    } else if (dropped > 0) {
      losses_.push_back({frames, Step::receive,
                         fmt::format("The kernel or the NIC drops packets: {}", kFullSocketFix)});
    } else if (damaged > 0) {
      losses_.push_back({damaged, Step::assemble, why_damaged(damaged)});
    } else if (rise(&PacketCounts::received) > 0 && rise(&PacketCounts::placed) == 0 &&
               !report_.outputs_stalled && !slow_) {
      losses_.push_back(
          {0, Step::assemble,
           "Packets arrive, but none goes into a frame: " +
               (report_.layout_trouble.empty() ? "check the layout with `headrace inspect`"
                                               : report_.layout_trouble)});
    }
  }

  [[nodiscard]] std::string why_damaged(std::uint64_t frames) const {
    if (!report_.layout_trouble.empty()) return "Frames are lost, and " + report_.layout_trouble;
    // Each damaged frame lacks at least one packet, so a count far below `frames` is not the cause.
    const auto explains = [&](std::uint64_t PacketCounts::* count) {
      return 2 * rise(count) >= frames;
    };
    if (explains(&PacketCounts::late))
      return "Packets come after their frame has closed. Raise assemble.window or assemble.timeout";
    if (explains(&PacketCounts::malformed) || explains(&PacketCounts::stray))
      return "Packets do not fit the layout. Check it with `headrace inspect`";
    return fmt::format(
        "Packets never reach the relay{}. Check the sender, the switch and the NIC's counters",
        report_.notes.empty() ? "" : " (" + report_.notes.back() + ")");
  }

  void check_acquisitions() {
    const AcquisitionsReport& all = report_.acquisitions;
    const std::uint64_t dropped = rise(all.dropped, earlier_.acquisitions.dropped);
    if (all.failed > earlier_.acquisitions.failed) {
      const std::string why = all.latest ? all.latest->error : "";
      losses_.push_back(
          {dropped, Step::deliver, "An acquisition has failed" + (why.empty() ? "" : ": " + why)});
    } else if (dropped > 0) {
      losses_.push_back(
          {dropped, Step::deliver,
           "The acquisition's file loses frames: " + no_credit_fix(report_, kFileGroup)});
    }
  }

  void check_group(const std::string& name, const GroupCounts& counts, const GroupCounts& before) {
    const auto lose = [&](std::uint64_t GroupCounts::* count, const std::string& why) {
      if (const std::uint64_t frames = rise(counts.*count, before.*count))
        losses_.push_back(
            {frames, Step::deliver, fmt::format("Group {} loses frames: {}", name, why)});
    };
    lose(&GroupCounts::no_credit, no_credit_fix(report_, name));
    lose(&GroupCounts::unconfirmed, "a consumer left without confirming them");
    if (!has_had_consumers(before)) return;
    if (has_consumers(name)) {
      lose(&GroupCounts::no_consumer,
           "some found no consumer. If it shares by id, check that every shard has a consumer");
    } else if (!has_consumers()) {
      lose(&GroupCounts::no_consumer, "it has no consumer. Start one");
    } else if (counts.no_consumer > before.no_consumer) {
      // This is not a loss: its consumer may have been meant to stay only briefly.
      group_without_consumers_ = name;
    }
  }

  /// Whether that group has a consumer. Without a group: whether any has, latest-only ones aside.
  [[nodiscard]] bool has_consumers(const std::optional<std::string>& group = {}) const {
    if (group.value_or(kFileGroup) == kFileGroup && report_.groups.contains(kFileGroup))
      return true;
    return std::ranges::any_of(report_.connections, [&](const Connection& connection) {
      const auto counts = report_.groups.find(connection.group);
      const bool latest_only = counts != report_.groups.end() && counts->second.latest_only;
      return connection.present && (group ? connection.group == *group : !latest_only);
    });
  }

  Health worst_loss() {
    std::ranges::stable_sort(losses_, std::greater<>(), &Loss::frames);
    Health health{State::losing, losses_.front().step, losses_.front().text};
    for (std::size_t i = 1; i < std::min(losses_.size(), kMaxLossesListed); ++i)
      health.text += ". Also: " + losses_[i].text;
    return health;
  }

  [[nodiscard]] bool receives() const {
    return report_.from_frames ? rise(&FrameCounts::complete) + rise(&FrameCounts::incomplete) > 0
                               : rise(&PacketCounts::received) > 0;
  }

  [[nodiscard]] Health without_loss() const {
    if (report_.outputs_stalled)
      return {State::held_back, Step::deliver, "The stream waits: " + stalled_output_fix(report_)};
    if (slow_ && !report_.live)
      return {State::held_back, Step::process, "The stream waits: " + slow_->fix()};
    // A slow stage works on what has arrived earlier.
    if (!slow_ && !receives()) {
      return {State::idle, Step::none,
              report_.from_frames ? "No frames are arriving" : "No packets are arriving"};
    }
    if (slow_ && slow_->share > kFallingBehindShare)
      return {State::flowing, Step::process, "Nothing is being lost yet, but " + slow_->fix()};
    if (group_without_consumers_)
      return {State::unclaimed, Step::deliver,
              fmt::format("Group {} misses every frame, as its consumers are gone",
                          *group_without_consumers_)};
    const AcquisitionsReport& acquisitions = report_.acquisitions;
    if (!has_consumers() && acquisitions.can_be_armed && !acquisitions.under_way)
      return {State::flowing, Step::none, "Nothing is being lost, and no acquisition is armed"};
    const bool saves = acquisitions.latest && !acquisitions.latest->info.file.empty();
    if (!has_consumers() && !saves)
      return {State::unclaimed, Step::deliver,
              "Frames are made, but nothing receives them. Start a consumer, or add --save"};
    if (rise(&FrameCounts::vetoed) > 0 && rise(&FrameCounts::published) == 0)
      return {State::flowing, Step::none, "Nothing is being lost, but the stages veto every frame"};
    const bool unplaced =
        rise(&PacketCounts::malformed) + rise(&PacketCounts::late) + rise(&PacketCounts::stray) > 0;
    return {
        State::flowing, Step::none,
        unplaced ? "No frame is being lost, but some packets fit none" : "Nothing is being lost"};
  }

  const Report& report_;
  const Report& earlier_;
  std::optional<SlowStage> slow_;
  std::vector<Loss> losses_;
  std::optional<std::string> group_without_consumers_;
};

}  // namespace

Health health_of(const Report& report, const Report& earlier) {
  return HealthCheck(report, earlier).evaluate();
}

}  // namespace headrace
