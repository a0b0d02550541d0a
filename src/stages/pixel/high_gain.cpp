#include "stages/pixel/high_gain.hpp"

#include <utility>

#include "core/log.hpp"

namespace headrace {

FirstGainPlanes::FirstGainPlanes(const PixelWork& work, const std::array<Buffer, 2>& loaded,
                                 Processor& processor)
    : processor_(processor), loaded_(loaded), warning_(work.high_gain->warning) {
  const auto first_plane = [&](const std::vector<float>& planes) {
    return processor.load(std::as_bytes(std::span(planes).first(work.map.elements)));
  };
  usual_ = {first_plane(*work.subtract), first_plane(*work.divide)};
  high_ = {first_plane(work.high_gain->subtract), first_plane(work.high_gain->divide)};
}

void FirstGainPlanes::switch_to(const std::vector<ByteRange>& high) {
  if (high == in_high_gain_) return;
  copy(usual_, in_high_gain_);
  copy(high_, high);
  in_high_gain_ = high;
  if (!copies_.empty() && !warning_.empty()) log::warn("{}", std::exchange(warning_, {}));
}

void FirstGainPlanes::copy(const std::array<Buffer, 2>& from,
                           const std::vector<ByteRange>& ranges) {
  constexpr std::size_t kRawBytes = sizeof(std::uint16_t);
  copies_.clear();
  for (const ByteRange& range : ranges) {
    const std::size_t at = range.offset / kRawBytes * sizeof(float);
    const auto size = static_cast<std::uint32_t>(range.size / kRawBytes * sizeof(float));
    for (std::size_t i = 0; size > 0 && i < from.size(); ++i)
      copies_.push_back({from.at(i).data() + at, loaded_.at(i).data() + at, size});
  }
  processor_.copy(copies_);
}

}  // namespace headrace
