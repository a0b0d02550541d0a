#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "core/stream_event.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// A request to end the acquisition that is under way, and perhaps to begin another.
struct RunBoundary {
  /// The acquisition to begin, if any.
  std::optional<AcquisitionInfo> next{};
  /// The silence after which `next` gives its last frames up for lost, if it is not the default.
  std::optional<Duration> timeout{};
  /// Without `next`: whether the acquisition is still the one that was meant, and why it has
  /// failed, if it has. The engine's thread calls the function.
  std::function<bool()> applies = [] { return true; };
  std::string error{};
  /// The engine's thread calls this once every later packet lies beyond the boundary.
  std::function<void()> crossed = [] {};
};

/// Hears of acquisitions on the engine's thread.
class AcquisitionObserver {
 public:
  virtual ~AcquisitionObserver() = default;

  /// Comes before each start event. The acquisition is the one that was armed, or the source's own.
  virtual void starting(bool armed) = 0;
  /// Comes now and then once the acquisition has had input, and before its end event.
  virtual void count(const FrameCounts& frames, const PacketCounts& packets) = 0;
};

/// Counts the frames of the acquisition that is under way, and announces its start and its end. The
/// engine tells it of every frame, whether or not there is an acquisition.
class AcquisitionCounter {
 public:
  /// `packets` gives the stream's totals.
  AcquisitionCounter(WorkScheduler& scheduler, AcquisitionObserver& observer,
                     std::function<PacketCounts()> packets)
      : scheduler_(scheduler), observer_(observer), packets_(std::move(packets)) {}

  /// The acquisition ends by itself after `limit` frames, unless that is 0.
  void start(const AcquisitionInfo& info, bool armed, std::uint64_t limit);
  /// Does nothing if no acquisition is under way.
  void end(const std::string& error = {});
  /// Counts so many frames as missing, although the ids show no gap, and ends the acquisition.
  void give_up(std::uint64_t frames);

  /// Takes the stream's total of lost frames. Those that are new count as missing.
  void note_lost(std::uint64_t lost);
  /// Takes frames that the scheduler has got, or that were discarded. They must fit the `room`.
  void note_frames(std::uint64_t complete, std::uint64_t incomplete, std::uint64_t discarded);
  void note_input(Time time) { latest_input_ = std::max(latest_input_.value_or(time), time); }
  /// Gives the observer the counts so far.
  void share();

  [[nodiscard]] bool active() const { return info_.has_value(); }
  /// How many frames are yet to come, if an acquisition with a limit is under way.
  [[nodiscard]] std::optional<std::uint64_t> room() const {
    if (!info_ || limit_ == 0) return std::nullopt;
    return limit_ - frames_.complete - frames_.incomplete - frames_.missing;
  }
  /// When the latest packet or frame since the start came.
  [[nodiscard]] std::optional<Time> latest_input() const { return latest_input_; }
  /// The frames that the stream has lost so far.
  [[nodiscard]] std::uint64_t lost() const { return lost_; }

 private:
  [[nodiscard]] FrameCounts frames() const;

  WorkScheduler& scheduler_;
  AcquisitionObserver& observer_;
  std::function<PacketCounts()> packets_;
  std::uint64_t lost_ = 0;
  std::optional<AcquisitionInfo> info_;
  std::uint64_t limit_ = 0;
  std::optional<Time> latest_input_;
  FrameCounts frames_;
  BatchBuilder::Counters built_before_;
  PacketCounts packets_before_;
};

}  // namespace headrace
