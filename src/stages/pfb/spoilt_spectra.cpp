#include "stages/pfb/spoilt_spectra.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

std::vector<ByteRange> SpoiltSpectra::next(const FrameInfo& frame, std::uint64_t lost_before) {
  const std::pair place(frame.id, lost_before);
  if (std::exchange(expected_, std::pair(frame.id + id_step_, lost_before)) != place) {
    std::ranges::fill(ahead_, bank_.taps - 1);
    any_ahead_ = true;
  }
  std::vector<ByteRange> spoilt;
  const std::uint64_t bytes =
      bank_.channels * (bank_.power ? sizeof(float) : sizeof(FilterBank::Complex));
  // `end` may lie in a later frame.
  const auto spoil = [&](std::uint64_t row, std::uint64_t first, std::uint64_t end) {
    const std::uint64_t here = std::min<std::uint64_t>(end, bank_.blocks);
    if (here > first)
      spoilt.push_back({(row * bank_.blocks + first) * bytes, (here - first) * bytes});
    ahead_[row] = std::max<std::uint64_t>(ahead_[row], end - here);
    any_ahead_ |= end > here;
  };
  if (std::exchange(any_ahead_, false)) {
    for (std::uint32_t row = 0; row < bank_.rows; ++row)
      spoil(row, 0, std::exchange(ahead_[row], 0));
  }
  for (const ByteRange& range : frame.missing) {
    if (range.size == 0) continue;
    const std::uint64_t first = range.offset / bank_.block_bytes();
    const std::uint64_t last = (range.offset + range.size - 1) / bank_.block_bytes();
    for (std::uint64_t row = first / bank_.blocks; row <= last / bank_.blocks; ++row) {
      const std::uint64_t start = row * bank_.blocks;
      spoil(row, std::max(first, start) - start,
            std::min<std::uint64_t>(last - start, bank_.blocks - 1) + bank_.taps);
    }
  }
  return spoilt;
}

}  // namespace headrace
