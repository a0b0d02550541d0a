#include "report/slow_stage.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace headrace {
namespace {

constexpr double kSaturatedShare = 0.8;
// A stream may come in bursts, and overload the stages only during those.
constexpr double kSheddingShare = 0.5;
constexpr Duration kShortestJudged = 100ms;

std::uint64_t shed_by(const Report& report) {
  return report.packets.no_buffer + report.packets.lost_before_receive;
}

std::optional<SlowStage> busiest_stage(const Report& report, const Report& earlier,
                                       Duration period) {
  const bool sheds = shed_by(report) > shed_by(earlier);
  // The stream may have begun late in the period.
  if (sheds && report.elapsed > Duration::zero()) period = std::min(period, report.elapsed);
  if (period < kShortestJudged) return std::nullopt;
  SlowStage busiest;
  double total = 0;
  for (std::size_t i = 0; i < report.stages.size(); ++i) {
    const Duration before = i < earlier.stages.size() ? earlier.stages[i].busy : Duration::zero();
    const double share = in_seconds(report.stages[i].busy - before) / in_seconds(period);
    total += share;
    if (share > busiest.share) busiest = {report.stages[i].name, share};
  }
  if (total < (sheds ? kSheddingShare : kSaturatedShare)) return std::nullopt;
  busiest.share = std::min(busiest.share, 1.0);
  return busiest;
}

}  // namespace

std::string SlowStage::fix() const {
  return fmt::format(
      "the stage {} is too slow, and is busy {:.0f}% of the time. Make it faster, or raise "
      "compute.batch if each call has a fixed cost",
      name, 100 * share);
}

std::optional<SlowStage> find_slow_stage(const Report& report, const Report& earlier) {
  return busiest_stage(report, earlier, report.made - earlier.made);
}

std::optional<SlowStage> find_slow_stage(const Report& report) {
  // A live source does not wait, so stages that lost nothing have kept up.
  const bool lost = shed_by(report) > 0 || (report.from_frames && report.frames.missing > 0);
  if (report.live && !lost) return std::nullopt;
  return busiest_stage(report, {}, report.elapsed);
}

}  // namespace headrace
