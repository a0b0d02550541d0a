#pragma once

#include <optional>

#include "layout/field.hpp"
#include "tools/inspect/payload_bounds.hpp"

namespace headrace::inspect {

/// Describes a packet that consists of equal, consecutively numbered records, such as a lidar's
/// columns.
struct Records {
  Field number;  ///< The field that numbers the first record.
  std::uint32_t count;
  std::uint32_t bytes;
  PayloadBounds bounds;
};

/// Returns nothing if there are no records, or if the sample holds only part of its packet.
std::optional<Records> find_records(const Sample& sample);

}  // namespace headrace::inspect
