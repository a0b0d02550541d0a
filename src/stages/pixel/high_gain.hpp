// In Jungfrau's high gain, the first gain stage has other constants. Each packet says whether its
// module is in that mode.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "stages/pixel/pixel_work.hpp"

namespace headrace {

struct HighGain {
  /// One plane each. A pixel that has no constants for this mode subtracts NaN.
  std::vector<float> subtract;
  std::vector<float> divide;
  /// What to say when the first frame in high gain arrives, if some such constants are lacking.
  std::string warning;
};

/// Keeps the first plane of a loaded calibration right for the frames that come next. Modes seldom
/// change, so copying constants when they do is cheaper than choosing them for each pixel.
class FirstGainPlanes {
 public:
  /// `loaded` has the work's `subtract` and `divide`. It and the processor must outlive this.
  FirstGainPlanes(const PixelWork& work, const std::array<Buffer, 2>& loaded, Processor& processor);

  /// `high` lists the bytes of a raw frame that are in high gain.
  void switch_to(const std::vector<ByteRange>& high);

 private:
  void copy(const std::array<Buffer, 2>& from, const std::vector<ByteRange>& ranges);

  Processor& processor_;
  const std::array<Buffer, 2>& loaded_;
  std::array<Buffer, 2> usual_;
  std::array<Buffer, 2> high_;
  std::string warning_;
  std::vector<ByteRange> in_high_gain_;
  std::vector<Copy> copies_;
};

}  // namespace headrace
