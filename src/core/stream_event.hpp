#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/ledger.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// What was asked of an acquisition when it was armed.
struct AcquisitionInfo {
  static constexpr std::size_t kMostMetadataBytes = 256 << 10;
  static constexpr int kDeepestMetadata = 64;
  static constexpr std::size_t kLongestFile = 4096;

  /// Throws InputError unless `metadata` is a JSON object, and it and `file` are within the limits.
  /// Whoever begins an acquisition calls this, since consumers and readers refuse what is not.
  void check() const;

  /// The relay that began it numbers its acquisitions from 1.
  std::uint64_t id = 0;
  /// How many frames the sender is to send, or 0 if it lasts until it is ended.
  std::uint64_t frames = 0;
  /// The file's name within the control folder. It is empty if nothing is recorded.
  std::string file;
  /// A JSON object.
  std::string metadata = "{}";
};

/// Returns the JSON object `under`, in which the keys of `over` have replaced their namesakes.
std::string overlaid(std::string_view under, std::string_view over);

/// Something that happens between two frames. It travels down with the frames, so every later step
/// sees it at the same place in the stream. No batch has frames from both sides of an event.
struct StreamEvent {
  enum class Kind : std::uint8_t {
    start,   ///< An acquisition begins.
    end,     ///< All its frames have gone before.
    change,  ///< Later frames are processed with other values.
  };

  static constexpr std::size_t kMostJsonBytes = 4 << 20;

  /// One line of JSON, as docs/protocol.md describes it. It has only the members that the kind
  /// uses.
  [[nodiscard]] std::string json() const;
  /// Throws Error unless the text is such an object. It ignores keys that it does not know.
  static StreamEvent parse(std::string_view json);

  Kind kind = Kind::start;
  /// For a start or an end.
  AcquisitionInfo acquisition;
  /// For an end, the counts of that acquisition alone.
  FrameCounts frames;
  /// For an end, why the acquisition failed. It is empty if it did not.
  std::string error;
  /// For a change, the whole of the new `StreamInfo::stages`.
  std::vector<StageInfo> stages;
  /// How many frames the stream had lost before the event.
  std::uint64_t lost_before = 0;
};

std::string_view name_of(StreamEvent::Kind kind);
/// Returns the list of stages as a change has it in its JSON.
std::string stages_as_json(const std::vector<StageInfo>& stages);

using SharedEvent = std::shared_ptr<const StreamEvent>;

}  // namespace headrace
