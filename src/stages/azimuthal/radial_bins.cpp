#include "stages/azimuthal/radial_bins.hpp"

#include <algorithm>
#include <deque>
#include <numeric>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "stages/launch.hpp"
#include "stages/loss_mask.hpp"

namespace headrace {

RadialBins::RadialBins(const RadialMatrix& sizes, std::span<const PixelScattering> pixels,
                       const std::vector<bool>& used, std::array<double, 2> range)
    : sizes_(sizes),
      start_(range[0]),
      width_((range[1] - range[0]) / sizes.bins),
      reaches_(pixels.size()),
      pixels_of_bins_(sizes.bins),
      normalizations_(std::size_t{sizes.tiles()} * RadialMatrix::kTilePixels) {
  std::size_t entries = 0;
  for (std::size_t pixel = 0; pixel < pixels.size(); ++pixel) {
    const double low = position_of(pixels[pixel].low);
    const double high = position_of(pixels[pixel].high);
    // pyFAI rounds towards zero, so its first bin also takes what lies up to one bin below it.
    if (!used[pixel] || high <= -1 || low >= sizes.bins) continue;
    const auto bin_of = [&](double at) {
      return static_cast<std::uint32_t>(clamp(at, 0.0, sizes.bins - 1.0));
    };
    reaches_[pixel] = {static_cast<std::uint16_t>(bin_of(low)),
                       static_cast<std::uint16_t>(bin_of(high) + 1)};
    entries += reaches_[pixel].end - reaches_[pixel].first;
  }
  if (entries == 0)
    reject("no pixel falls into the bins; check the ranges, their unit and the mask");
  if (entries > kMaxEntries) {
    reject("the pixels would be split into {} parts, but the limit is {}; use fewer `bins`",
           format_count(entries), format_count(kMaxEntries));
  }
  entries_.reserve(entries);
  std::vector<std::uint32_t> bins_of_arcs;
  for (std::uint32_t tile = 0; tile < sizes.tiles(); ++tile) add_tile(tile, pixels, bins_of_arcs);
  first_entries_.push_back(entries_.size());
  sizes_.arcs = bins_of_arcs.size();

  first_of_bins_.resize(sizes.bins + 1);
  for (const std::uint32_t bin : bins_of_arcs) ++first_of_bins_[bin + 1];
  std::partial_sum(first_of_bins_.begin(), first_of_bins_.end(), first_of_bins_.begin());
  arcs_of_bins_.resize(sizes_.arcs);
  std::vector<std::uint32_t> next = first_of_bins_;
  for (std::uint32_t arc = 0; arc < sizes_.arcs; ++arc)
    arcs_of_bins_[next[bins_of_arcs[arc]]++] = arc;
}

void RadialBins::add_tile(std::uint32_t tile, std::span<const PixelScattering> pixels,
                          std::vector<std::uint32_t>& bins_of_arcs) {
  std::vector<std::pair<std::uint32_t, RadialMatrix::Entry>> shares;
  for (std::uint32_t own = 0; own < RadialMatrix::kTilePixels; ++own) {
    const auto [row, column] = sizes_.place_of(tile, own);
    if (row >= sizes_.rows || column >= sizes_.columns) continue;
    const std::size_t pixel = std::size_t{row} * sizes_.columns + column;
    normalizations_[std::size_t{tile} * RadialMatrix::kTilePixels + own] =
        pixels[pixel].normalization;
    const auto [first, end] = reaches_[pixel];
    const double low = position_of(pixels[pixel].low);
    const double high = position_of(pixels[pixel].high);
    for (std::uint32_t bin = first; bin < end; ++bin) {
      // As in pyFAI, the outer bins take all of a pixel that reaches beyond them.
      const double overlap = (bin + 1 == end ? high : bin + 1) - (bin == first ? low : bin);
      shares.push_back({bin, {own, static_cast<float>(high > low ? overlap / (high - low) : 1)}});
      ++pixels_of_bins_[bin];
    }
  }
  std::ranges::stable_sort(shares, {}, [](const auto& share) { return share.first; });
  for (const auto& [bin, entry] : shares) {
    if (bins_of_arcs.size() == first_arcs_.back() || bins_of_arcs.back() != bin) {
      bins_of_arcs.push_back(bin);
      first_entries_.push_back(entries_.size());
    }
    entries_.push_back(entry);
  }
  first_arcs_.push_back(bins_of_arcs.size());
}

ElementRanges RadialBins::emptied_by(const ElementRanges& gaps) const {
  // This holds how many more pixels each bin has lost than the bin before it.
  std::vector<std::int32_t> rises(sizes_.bins + 1);
  for (const ByteRange& gap : gaps) {
    for (const Reach& reach : std::span(reaches_).subspan(gap.offset, gap.size)) {
      ++rises[reach.first];
      --rises[reach.end];
    }
  }
  ElementRanges emptied;
  std::int64_t lost = 0;
  for (std::uint32_t bin = 0; bin < sizes_.bins; ++bin) {
    lost += rises[bin];
    if (lost > 0 && lost == pixels_of_bins_[bin]) emptied.push_back({bin, 1});
  }
  return emptied;
}

Step RadialBins::open(const StageContext& context) const {
  Processor& processor = context.processor;
  const auto buffers = std::make_shared<std::deque<Buffer>>();
  const auto load = [&]<typename T>(const std::vector<T>& list) {
    return buffers->emplace_back(processor.load(std::as_bytes(std::span(list)))).template as<T>();
  };
  RadialMatrix matrix = sizes_;
  matrix.normalizations = load(normalizations_);
  matrix.first_arcs = load(first_arcs_);
  matrix.first_entries = load(first_entries_);
  matrix.first_of_bins = load(first_of_bins_);
  matrix.entries = load(entries_);
  matrix.arcs_of_bins = load(arcs_of_bins_);
  matrix.sums = buffers->emplace_back(processor.memory(), context.max_frames * work_bytes())
                    .as<RadialMatrix::ArcSum>();
  const std::size_t width = size_of(matrix.from.dtype);
  const auto losses = std::make_shared<LossMask>(processor, reaches_.size(), width);
  return [matrix, buffers, losses, &processor, bytes = reaches_.size() * width](
             const Frames& frames, std::span<const FrameInfo> infos) {
    const auto run = [&](std::size_t first, std::uint32_t count, const std::uint8_t* lost) {
      const Frames some{frames.from + first * bytes,
                        frames.to + first * matrix.bins * sizeof(float), count, frames.keep + first,
                        frames.threads};
      run_on(processor, cpu::integrate_rings, HEADRACE_CUDA_ONLY(cuda::integrate_rings), matrix,
             some, lost);
    };
    // The warm-up describes no frames.
    if (infos.empty()) return run(0, frames.count, nullptr);
    losses->for_each_run(infos, run);
  };
}

}  // namespace headrace
