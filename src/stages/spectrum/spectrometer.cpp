#include "stages/spectrum/spectrometer.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/thread_pool.hpp"
#include "core/units.hpp"
#include "stages/frame_loops.hpp"
#include "stages/spectrum/spectrum_loops.hpp"

namespace headrace::cpu {
namespace {

// Signals of this many samples, and their spare, fit in a second-level cache.
constexpr std::uint32_t kMaxSamplesInLanes = 1U << 16U;
// A run of this many samples takes some tens of microseconds.
constexpr std::uint32_t kSamplesPerRun = 1U << 15U;

std::uint32_t segments_per_run(const Segments& segments, std::uint32_t lanes) {
  const std::uint32_t wanted = round_up(divide_up(kSamplesPerRun, segments.size), lanes);
  return segments.averaged > wanted ? wanted : wanted / segments.averaged * segments.averaged;
}

}  // namespace

Spectrometer::Spectrometer(const Segments& segments, std::span<const float> window,
                           const StageContext& context)
    : processor_(context.processor),
      segments_(segments),
      fft_(segments.size),
      lanes_(std::bit_floor(
          std::clamp<std::uint32_t>(kMaxSamplesInLanes / segments.size, 1, kMaxLanes))),
      per_run_(segments_per_run(segments, lanes_)),
      parts_(divide_up(segments.averaged, per_run_)) {
  for (const float weight : window) window_.insert(window_.end(), segments.complex ? 2 : 1, weight);
  const std::size_t runs = runs_in(context.max_frames);
  const std::size_t bins = segments.bins();
  while (workspaces_.size() < std::min<std::size_t>(processor_.threads()->size(), runs)) {
    workspaces_.push_back({Signals(segments.size, lanes_), Signals(segments.size, lanes_),
                           std::vector<float>(lanes_ * bins), std::vector<double>(bins)});
  }
  if (parts_ > 1) part_sums_.resize(runs * bins);
}

std::size_t Spectrometer::runs_in(std::size_t frames) const {
  const std::size_t all = frames * segments_.rows * segments_.per_row;
  return parts_ > 1 ? all / segments_.averaged * parts_ : divide_up<std::size_t>(all, per_run_);
}

void Spectrometer::compute_run(const Frames& frames, std::size_t run, Workspace& workspace) {
  const std::uint32_t per_frame = segments_.rows * segments_.per_row;
  const std::uint32_t averaged = segments_.averaged;
  const std::size_t bins = segments_.bins();
  const bool is_part = parts_ > 1;
  auto next = static_cast<std::uint32_t>(is_part ? run / parts_ * averaged + run % parts_ * per_run_
                                                 : run * per_run_);
  const std::uint32_t end = std::min(
      next + per_run_, is_part ? (next / averaged + 1) * averaged : frames.count * per_frame);
  const std::span sums = is_part ? std::span(part_sums_).subspan(run * bins, bins) : workspace.sums;
  std::ranges::fill(sums, 0);
  while (next < end) {
    std::array<std::uint32_t, kMaxLanes> chosen{};
    std::size_t count = 0;
    for (; next < end && count < lanes_; ++next) {
      if (frames.keep[next / per_frame] != 0) chosen.at(count++) = next;
    }
    if (count == 0) break;
    cut_segments(segments_, window_, frames.from, std::span(chosen).first(count),
                 workspace.signals);
    fft_.transform(workspace.signals, workspace.spare);
    take_powers(workspace.signals, bins, workspace.powers.data());
    for (std::size_t lane = 0; lane < count; ++lane) {
      add_powers(&workspace.powers[lane * bins], sums);
      if (is_part || (chosen.at(lane) + 1) % averaged != 0) continue;
      write_means(segments_, sums, 0,
                  reinterpret_cast<float*>(frames.to) + chosen.at(lane) / averaged * bins);
      std::ranges::fill(sums, 0);
    }
  }
}

void Spectrometer::join_parts(const Frames& frames) {
  constexpr std::size_t kBinsPerUnit = 256;
  const std::size_t bins = segments_.bins();
  const std::size_t spectra = segments_.rows * segments_.per_row / segments_.averaged;
  const std::size_t units = divide_up(bins, kBinsPerUnit);
  const std::size_t unit_bytes = parts_ * std::min(bins, kBinsPerUnit) * sizeof(double);
  for_each_tile(frames, spectra * units, unit_bytes, [&](const Tile& tile) {
    for (std::size_t unit = tile.first; unit < tile.end; ++unit) {
      const std::size_t spectrum = tile.frame * spectra + unit / units;
      const std::size_t first = unit % units * kBinsPerUnit;
      const std::span sums(&part_sums_[spectrum * parts_ * bins + first],
                           std::min(kBinsPerUnit, bins - first));
      for (std::size_t part = 1; part < parts_; ++part) {
        const double* const more = sums.data() + part * bins;
        for (std::size_t bin = 0; bin < sums.size(); ++bin) sums[bin] += more[bin];
      }
      write_means(segments_, sums, static_cast<std::uint32_t>(first),
                  reinterpret_cast<float*>(frames.to) + spectrum * bins);
    }
  });
}

void Spectrometer::operator()(const Frames& frames) {
  processor_.enqueue([this, frames] {
    frames.threads->parallel_for(runs_in(frames.count), [&](std::size_t run, unsigned worker) {
      compute_run(frames, run, workspaces_[worker]);
    });
    if (parts_ > 1) join_parts(frames);
  });
}

}  // namespace headrace::cpu
