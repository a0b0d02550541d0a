// What the control server can ask of a relay. Any thread may call these, and several may at once.
// A call throws InputError for a request that is wrong in itself, and then changes nothing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/stream_event.hpp"
#include "headrace/error.hpp"
#include "report/report.hpp"

namespace headrace {

/// The request is sound, but the relay's state does not allow it now.
class Conflict : public InputError {
 public:
  using InputError::InputError;
};

class NotFound : public InputError {
 public:
  using InputError::InputError;
};

/// The state of an acquisition or a dump.
struct Progress {
  enum class State : std::uint8_t { armed, running, done, failed };

  AcquisitionInfo info;
  State state = State::armed;
  /// The frames that were assembled for it.
  FrameCounts frames;
  /// Those that are in its file, and those that were dropped because the disk was too slow.
  std::uint64_t written = 0;
  std::uint64_t dropped = 0;
  /// The packets that arrived meanwhile.
  PacketCounts packets;
  std::string error;
  /// What the user should know of one that has not failed.
  std::string warning;

  [[nodiscard]] const char* state_name() const {
    return AcquisitionsReport::kStates.at(static_cast<std::size_t>(state));
  }
  [[nodiscard]] bool over() const { return state == State::done || state == State::failed; }
};

/// Numbered jobs that each write a recording. Only the latest ones are remembered.
class Jobs {
 public:
  virtual ~Jobs() = default;

  /// Never waits. Throws NotFound.
  [[nodiscard]] virtual Progress progress(std::uint64_t id) const = 0;
  /// The oldest comes first.
  [[nodiscard]] virtual std::vector<Progress> latest(std::size_t count) const = 0;
  /// `notify` is called, on any thread, whenever a job is over. It must not block.
  virtual void on_over(std::function<void()> notify) = 0;
};

class AcquisitionControl : public Jobs {
 public:
  /// Returns the id once the next packet would belong to the acquisition. `path` is where
  /// `info.file` lies, or is empty. Throws Conflict if another is not over, or the file exists.
  /// `timeout` is the silence after which it gives up its last frames, if not `assemble.timeout`.
  virtual std::uint64_t arm(AcquisitionInfo info, const std::filesystem::path& path,
                            std::optional<Duration> timeout) = 0;
  /// Ends it with what has come, unless it is over. It returns without waiting for the file.
  virtual void end(std::uint64_t id) = 0;
};

class DumpControl : public Jobs {
 public:
  /// Records the frames from `before` ago until `after` from now, and returns the id at once.
  virtual std::uint64_t dump(AcquisitionInfo info, const std::filesystem::path& path,
                             Duration before, Duration after) = 0;
};

class StageControl {
 public:
  virtual ~StageControl() = default;

  [[nodiscard]] virtual std::vector<StageInfo> stages() const = 0;
  /// `keys` is a JSON object. It returns once every later frame gets the new values, which may take
  /// as long as reading the files that they name.
  virtual void change(std::size_t index, const std::string& keys) = 0;
};

struct Commands {
  AcquisitionControl& acquisitions;
  StageControl& stages;
  /// Null without `record.history`.
  DumpControl* dumps;
};

}  // namespace headrace
