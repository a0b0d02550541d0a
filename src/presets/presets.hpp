// The wire formats that come with Headrace; docs/presets.md describes each. They throw InputError
// for a frame that the format cannot fill.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "layout/layout.hpp"

namespace headrace {

LayoutSpec dqri_layout(std::uint32_t frame_bytes);

struct SlsOptions {
  /// 0 rows takes one part, wherever it lies in its detector.
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t first_packet = 0;
};
LayoutSpec sls_layout(std::uint32_t frame_bytes, const SlsOptions& options);

/// Both kinds of header are read; `extended` says which one `send` writes.
LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended);

/// Without `item`, a heap's data is its largest item.
LayoutSpec spead_layout(std::uint32_t frame_bytes, std::optional<std::uint64_t> item);

/// Each of `streams` fills an equal part of the frame. With none, there must be only one.
LayoutSpec vita49_layout(std::uint32_t frame_bytes, const std::vector<std::uint32_t>& streams);

/// The fewest whole bytes that hold whole pixels.
struct PixelGroup {
  std::uint32_t bytes = 1;
  std::uint32_t pixels = 1;
};
LayoutSpec rfc4175_layout(std::uint32_t frame_bytes, std::uint32_t lines, PixelGroup group);

}  // namespace headrace
