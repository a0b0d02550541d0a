#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/datagram.hpp"
#include "presets/sensor_bridge/frame_tracker.hpp"

namespace headrace::sensor_bridge {

/// What stays the same in all packets until the host sets the board up again.
struct Connection {
  Flow flow;
  std::uint32_t queue_pair = 0;
  std::uint32_t key = 0;

  bool operator==(const Connection&) const = default;
};

/// Keeps a tracker for each recent run. A packet that fits none starts a run with a new epoch, and
/// the assembler decides whether that is a restart or a stray packet.
class RunTable {
 public:
  struct Run {
    Connection connection;
    std::uint64_t epoch;
    FrameTracker tracker;
    std::uint64_t packets = 0;
  };

  explicit RunTable(std::uint32_t frame_bytes) : frame_bytes_(frame_bytes) {}

  /// Offers a packet to the runs of its connection, the nearest first, and then to a new run. `add`
  /// gives it to a tracker. Afterwards `current` is the run that took it.
  template <typename Add>
  FrameTracker::Result offer(const Connection& connection, std::uint32_t sequence, Add add) {
    if (runs_.size() != 1 || runs_.front().connection != connection) [[unlikely]]
      sort_for(connection, sequence);
    for (std::size_t index = 0;; ++index) {
      if (index == runs_.size() || runs_[index].connection != connection) start(index, connection);
      const FrameTracker::Result result = add(runs_[index].tracker);
      if (result.fate == FrameTracker::Fate::other_run) continue;
      if (index != 0) std::swap(runs_[0], runs_[index]);
      count(1);
      return result;
    }
  }
  void clear() { runs_.clear(); }
  Run& current() { return runs_.front(); }
  /// Notes that the current run has taken more packets.
  void count(std::uint64_t packets);
  /// Returns a later connection that is sending too, if the current run has to give way to one.
  [[nodiscard]] const Connection* rival(Time time) const;

 private:
  void sort_for(const Connection& connection, std::uint32_t sequence);
  void start(std::size_t index, const Connection& connection);

  std::uint32_t frame_bytes_;
  std::vector<Run> runs_;
  std::uint64_t streak_epoch_ = 0;
  std::uint64_t streak_ = 0;  // How many packets in a row that run has taken.
  // The tables of all threads share this, so that no two runs have one epoch.
  std::shared_ptr<std::atomic<std::uint64_t>> epochs_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
};

}  // namespace headrace::sensor_bridge
