#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tools/pedestal/dark_recording.hpp"

namespace headrace::pedestal {

/// A Jungfrau's planes are its three gain stages, and then the first stage in high gain. Any other
/// detector has only the first plane.
inline constexpr std::size_t kGainStages = 3;
inline constexpr std::size_t kHighGainPlane = 3;
inline constexpr std::size_t kPlanes = 4;

/// The samples of one pixel in one plane. They are summed as distances from the first, which keeps
/// a small noise exact beside a large pedestal.
struct PixelSum {
  double first = 0;
  double sum = 0;
  double squares = 0;
  std::uint32_t samples = 0;
  /// The samples that were left out because they were invalid, or in the wrong gain stage.
  std::uint32_t bad = 0;

  void add(double value) {
    if (samples++ == 0) first = value;
    sum += value - first;
    squares += (value - first) * (value - first);
  }
};

/// Sums dark frames. Its memory does not depend on their number, and its sums not on the threads.
class PixelSums {
 public:
  struct Plane {
    /// It is empty until a frame adds to it.
    std::vector<PixelSum> pixels;
    std::uint64_t frames = 0;
  };

  /// With `jungfrau`, the frames must be of uint16.
  PixelSums(const StreamInfo& stream, bool jungfrau);

  void add(std::span<const DarkFrame> frames, ThreadPool& threads);

  [[nodiscard]] const std::array<Plane, kPlanes>& planes() const { return planes_; }
  /// The frames that were left out because no gain stage had most of their pixels.
  [[nodiscard]] std::uint64_t mixed_frames() const { return mixed_frames_; }

 private:
  void count_frame(const DarkFrame& frame, std::size_t stage);
  void add_pixels(const DarkFrame& frame, std::size_t stage, std::size_t begin, std::size_t end);

  DType dtype_;
  bool marks_invalid_;
  bool jungfrau_;
  std::size_t pixels_;
  std::array<Plane, kPlanes> planes_;
  std::uint64_t mixed_frames_ = 0;
};

}  // namespace headrace::pedestal
