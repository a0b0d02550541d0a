#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/histogram.hpp"
#include "core/ledger.hpp"
#include "core/stream_event.hpp"
#include "report/health.hpp"

namespace headrace {

struct PortReport {
  std::string name;
  PacketCounts packets;
  std::uint64_t frames_behind = 0;
};

struct AcquisitionsReport {
  static constexpr std::array kStates{"armed", "running", "done", "failed"};

  struct Latest {
    AcquisitionInfo info;
    std::string state;
    FrameCounts frames;
    std::uint64_t written = 0;
    std::uint64_t dropped = 0;
    std::string error;
  };

  bool can_be_armed = false;
  /// Whether the latest is armed or running.
  bool under_way = false;
  std::uint64_t done = 0;
  std::uint64_t failed = 0;
  /// The frames that all their files have got, and those that they have not.
  std::uint64_t written = 0;
  std::uint64_t dropped = 0;
  std::optional<Latest> latest;
};

/// A relay's account of a run. docs/reports.md describes it.
struct Report {
  Time made = now();
  PacketCounts packets;
  FrameCounts frames;
  std::uint64_t restarts = 0;
  GroupLedger groups;
  /// How much of a group's `no_consumer` is from before its first member joined. A group that is
  /// not listed has been there from the start.
  std::map<std::string, std::uint64_t> before_joining;
  AcquisitionsReport acquisitions;
  PoolCounts pool;
  /// Stages are timed only in a chain that has a thread of its own.
  std::vector<StageLoad> stages;
  std::vector<PortReport> ports;
  std::string device;
  std::string memory;
  std::string cores;
  std::vector<Connection> connections;
  Histogram turnaround;
  std::uint64_t frame_bytes = 0;
  std::uint64_t published_bytes = 0;
  Duration elapsed{};
  /// Remarks on this run for the user, in sentences.
  std::vector<std::string> notes;
  /// The note, if any, that says the pipeline file does not match the packets.
  std::string layout_trouble;
  bool live = false;
  /// Whether the source gives frames instead of packets. There are then no packets and no ports,
  /// and frames that are missing or incomplete came so from upstream.
  bool from_frames = false;
  /// A source of frames has lately had to wait for the engine.
  bool source_held_back = false;
  /// The frames come from a file, so nothing that this relay does can have lost any.
  bool source_recorded = false;
  /// The engine has lately had to wait for the pool.
  bool outputs_stalled = false;
  /// This is set only in the reports that a running relay makes each second.
  Health health;

  [[nodiscard]] std::uint64_t frames_processed() const {
    return frames.published + frames.vetoed + frames.merged;
  }
  /// The frames that a group lost. Those from before it joined were never meant for it, and a
  /// latest-only group loses none.
  [[nodiscard]] std::uint64_t lost_by(const std::string& group) const;
  /// The frames lost by the group that lost the most. Acquisitions' files count as one.
  [[nodiscard]] std::uint64_t lost_at_output() const;
  [[nodiscard]] std::uint64_t frames_lost() const { return frames.lost() + lost_at_output(); }
  /// The bytes that went into the stages. Rates are computed from these.
  [[nodiscard]] std::uint64_t processed_bytes() const;
  [[nodiscard]] bool balanced() const;
  [[nodiscard]] std::string json() const;
  [[nodiscard]] std::string ledger() const;
  /// Formats one line of progress, with the rate since `earlier`.
  [[nodiscard]] std::string progress(const Report& earlier, Duration since) const;
};

}  // namespace headrace
