#pragma once

#include <optional>

#include "layout/field.hpp"
#include "tools/inspect/payload_bounds.hpp"

namespace headrace::inspect {

/// A packet made of equal records that are numbered one after the other, as a lidar's columns are.
struct Records {
  Field number;  ///< Of the first.
  std::uint32_t count;
  std::uint32_t bytes;
  PayloadBounds bounds;
};

/// It needs a sample that is whole.
std::optional<Records> find_records(const Sample& sample);

}  // namespace headrace::inspect
