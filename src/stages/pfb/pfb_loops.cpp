#include "stages/pfb/pfb_loops.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/thread_pool.hpp"
#include "core/units.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/pfb/pfb_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// This is compiled for each instruction set too, so it must come after Highway.
#include "stages/pixel/number_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

constexpr std::uint32_t kMostLanes = 8;

/// Puts the filtered blocks of `count` spectra of a row, from `first` on, into the lanes.
void filter_into_lanes(const FilterBank& bank, const std::byte* batch, std::uint32_t row,
                       std::uint32_t first, std::uint32_t count, Signals& signals) {
  constexpr std::size_t kPiece = 256;
  for (std::size_t start = 0; start < bank.numbers(); start += kPiece) {
    const std::size_t length = std::min(kPiece, bank.numbers() - start);
    alignas(64) std::array<std::array<float, kPiece>, kMostLanes> sums{};
    alignas(64) std::array<float, kPiece> numbers;
    for (std::uint32_t block = 0; block < count + bank.taps - 1; ++block) {
      load_numbers(bank.from, bank.block_at(batch, row, first + block), start,
                   std::span(numbers).first(length));
      for (std::uint32_t lane = block < bank.taps ? 0 : block - bank.taps + 1;
           lane <= std::min(block, count - 1); ++lane) {
        const float* const weights = bank.weights + (block - lane) * bank.numbers() + start;
        for (std::size_t i = 0; i < length; ++i) sums[lane][i] += weights[i] * numbers[i];
      }
    }
    for (std::size_t i = 0; i < length; ++i) {
      float* const to =
          (i % 2 == 0 ? signals.real : signals.imaginary) + (start + i) / 2 * signals.lanes;
      for (std::size_t lane = 0; lane < signals.lanes; ++lane) to[lane] = sums[lane][i];
    }
  }
}

void write_lane(const FilterBank& shared, const Signals& signals, std::size_t lane,
                std::size_t spectrum, std::byte* output) {
  const FilterBank bank = shared;
  const auto bin = [real = signals.real + lane, imaginary = signals.imaginary + lane,
                    lanes = signals.lanes](std::size_t index) HWY_ATTR {
    return FilterBank::Complex{real[index * lanes], imaginary[index * lanes]};
  };
  for (std::uint32_t channel = 0; channel < bank.channels; ++channel)
    bank.store(bank.channel_of(channel, bin), output, spectrum * bank.channels + channel);
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(filter_into_lanes);
HWY_EXPORT(write_lane);

Channeliser::Channeliser(const FilterBank& bank, std::size_t max_frames, std::size_t threads)
    : fft_(bank.channels),
      // Signals of 65,536 points, and their spare, fit in a second-level cache.
      lanes_(std::bit_floor(std::clamp(65536 / bank.channels, 1U, HWY_NAMESPACE::kMostLanes))) {
  const std::size_t runs = bank.rows * divide_up<std::size_t>(max_frames * bank.blocks, lanes_);
  while (workspaces_.size() < std::min(threads, runs))
    workspaces_.push_back({Signals(bank.channels, lanes_), Signals(bank.channels, lanes_)});
}

void Channeliser::operator()(const FilterBank& bank, const Frames& frames) {
  const std::uint32_t spectra = frames.count * bank.blocks;
  const std::size_t runs = divide_up(spectra, lanes_);
  frames.threads->parallel_for(bank.rows * runs, [&](std::size_t run, unsigned worker) {
    auto& [signals, spare] = workspaces_[worker];
    const auto row = static_cast<std::uint32_t>(run / runs);
    const auto first = static_cast<std::uint32_t>(run % runs * lanes_);
    const std::uint32_t count = std::min(lanes_, spectra - first);
    HWY_DYNAMIC_DISPATCH(filter_into_lanes)(bank, frames.from, row, first, count, signals);
    fft_.transform(signals, spare);
    for (std::uint32_t lane = 0; lane < count; ++lane)
      HWY_DYNAMIC_DISPATCH(write_lane)(bank, signals, lane, bank.place_of(row, first + lane),
                                       frames.to);
  });
  std::byte* to = bank.next_history;
  for (std::uint32_t row = 0; row < bank.rows; ++row) {
    for (std::uint32_t block = 0; block + 1 < bank.taps; ++block, to += bank.block_bytes())
      std::memcpy(to, bank.block_at(frames.from, row, spectra + block), bank.block_bytes());
  }
}

}  // namespace headrace::cpu
#endif
