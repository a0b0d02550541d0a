#include "presets/sensor_bridge/run_table.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace headrace::sensor_bridge {
namespace {

constexpr std::size_t kMaxRuns = 16;
constexpr std::uint64_t kPacketsOfRealRun = 16;
constexpr Duration kIdle = 1s;

}  // namespace

void RunTable::sort_for(const Connection& connection, std::uint32_t sequence) {
  std::ranges::sort(runs_, {}, [&](const Run& run) {
    return std::tuple(run.connection != connection, std::abs(run.tracker.lead_of(sequence)),
                      ~run.epoch);
  });
}

void RunTable::start(std::size_t index, const Connection& connection) {
  runs_.insert(runs_.begin() + static_cast<std::ptrdiff_t>(index),
               {connection, ++*epochs_, FrameTracker(frame_bytes_)});
}

void RunTable::count(std::uint64_t packets) {
  const Run& own = current();
  current().packets += packets;
  if (runs_.size() == 1) return;
  if (std::exchange(streak_epoch_, own.epoch) != own.epoch) streak_ = 0;
  streak_ += packets;
  if (streak_ >= kPacketsOfRealRun) {
    const auto over = std::ranges::remove_if(runs_.begin() + 1, runs_.end(), [&](const Run& run) {
      return run.connection == own.connection ||
             run.tracker.last_heard() + kIdle < own.tracker.last_heard();
    });
    runs_.erase(over.begin(), over.end());
  }
  if (runs_.size() > kMaxRuns) {
    runs_.erase(std::ranges::min_element(runs_.begin() + 1, runs_.end(), {}, [](const Run& run) {
      return std::pair(run.packets >= kPacketsOfRealRun, run.tracker.last_heard());
    }));
  }
}

const Connection* RunTable::rival(Time time) const {
  const Run& own = runs_.front();
  const auto found = std::ranges::find_if(runs_.begin() + 1, runs_.end(), [&](const Run& run) {
    return run.epoch > own.epoch && run.connection != own.connection &&
           run.packets >= kPacketsOfRealRun && run.tracker.last_heard() + kIdle >= time;
  });
  return found == runs_.end() ? nullptr : &found->connection;
}

}  // namespace headrace::sensor_bridge
