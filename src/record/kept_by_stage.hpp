// What each type of stage leaves as it was, so that a file states only what is still true.
#pragma once

#include <cstdint>
#include <span>

#include "headrace/types.hpp"

namespace headrace {

enum class Kept : std::uint8_t {
  values,
  units,
  pixel_size,   ///< Of square pixels.
  pixel_order,  ///< With the pixels' size, whatever their shape.
  samples,      ///< Each sample at its time and frequency.
};

/// Whether the stage is known to keep it. A plugin or a Python stage is known to keep nothing.
[[nodiscard]] bool keeps(const StageInfo& stage, Kept what);
[[nodiscard]] bool all_keep(std::span<const StageInfo> stages, Kept what);

}  // namespace headrace
