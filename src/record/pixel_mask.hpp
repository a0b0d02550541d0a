#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// NXmx's `pixel_mask`, ready to be stored. That of a large detector has tens of megabytes, which
/// take too long to write or to compress for each acquisition.
struct PixelMask {
  /// The uint32 values as one chunk of HDF5's deflate filter. It is empty if all are 0.
  std::vector<std::byte> deflated;
  /// Whether every masked pixel has the invalid value in the frames.
  bool applied = false;
};

/// The masks of the latest sets of stage values. Any thread may use it.
class PixelMasks {
 public:
  /// `given` is the key `record.mask`. It is empty, or has a value for each pixel.
  explicit PixelMasks(std::vector<std::uint32_t> given) : given_(std::move(given)) {}

  /// `invalid` has a 1 for each pixel that the relay's own `stages` always make invalid.
  void add(std::vector<StageInfo> stages, std::vector<std::uint32_t> invalid);
  /// Returns the mask of a stream that ends with such stages, or else the latest.
  [[nodiscard]] std::shared_ptr<const PixelMask> of(const std::vector<StageInfo>& stages) const;

 private:
  std::vector<std::uint32_t> given_;
  mutable std::mutex mutex_;
  /// The newest comes first.
  std::deque<std::pair<std::vector<StageInfo>, std::shared_ptr<const PixelMask>>> masks_;
};

}  // namespace headrace
