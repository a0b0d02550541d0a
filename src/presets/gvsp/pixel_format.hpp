#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "headrace/types.hpp"

namespace headrace::gvsp {

/// A pixel format of GenICam's naming convention.
struct PixelFormat {
  std::string name;
  /// The type that holds a sample, once it is unpacked.
  DType dtype = DType::uint8;
  unsigned sample_bits = 8;
  unsigned channels = 1;
  /// The `packing` of the `convert` stage, or empty if the samples fill whole bytes.
  std::string_view packing;
  /// Whether each channel is an image of its own.
  bool planar = false;

  /// Returns nothing for a code that is not known.
  static std::optional<PixelFormat> of(std::uint32_t code);
};

}  // namespace headrace::gvsp
