#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Only a Jungfrau's packets say which of them are in high gain. A relay that passes raw frames on
/// therefore lists those bytes in each frame's meta, where a later `jungfrau` stage finds them.
///
/// Inside the engine, the ranges follow a frame's kept fields, as pairs of offset and size. The
/// mode seldom changes, so the last conversion is kept.
class HighGainMeta {
 public:
  /// Removes the ranges behind the frame's first `kept_fields` fields, and returns them as meta.
  const std::string& extract(FrameInfo& frame, std::size_t kept_fields);
  /// Does the reverse. If the meta could not hold the ranges, all of the frame becomes missing.
  /// Throws Error if they are not valid.
  void restore(const std::string& meta, FrameInfo& frame);
  /// Returns the meta of a frame that is joined from parts with these texts.
  const std::string& join(const std::vector<std::string_view>& parts, std::size_t part_bytes);

 private:
  std::vector<std::string> parts_;
  std::vector<std::uint64_t> words_;
  std::string text_;
  bool unknown_ = false;
};

}  // namespace headrace
