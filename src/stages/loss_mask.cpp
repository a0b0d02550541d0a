#include "stages/loss_mask.hpp"

namespace headrace {

LossMask::LossMask(Processor& processor, std::size_t elements, std::size_t width)
    : processor_(processor),
      width_(width),
      mask_(processor.load(std::vector<std::byte>(elements))) {}

const std::uint8_t* LossMask::show(const std::vector<ByteRange>& missing) {
  if (missing.empty()) return nullptr;
  const auto fill = [&](std::uint8_t value) {
    std::vector<std::span<std::byte>> ranges;
    ranges.reserve(shown_.size());
    for (const ByteRange& range : shown_)
      ranges.emplace_back(mask_.data() + range.offset / width_, range.size / width_);
    if (!ranges.empty()) processor_.fill(ranges, value, 1);
  };
  // A module that is down makes every frame lack the same ranges.
  if (missing != shown_) {
    fill(0);
    shown_ = missing;
    fill(1);
  }
  return mask_.as<std::uint8_t>();
}

}  // namespace headrace
