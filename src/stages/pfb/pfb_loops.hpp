#pragma once

#include <vector>

#include "stages/pfb/filter_bank.hpp"
#include "stages/spectrum/fft.hpp"

namespace headrace::cpu {

/// Runs a filter bank on the CPU. Each thread makes up to 8 consecutive spectra at a time.
class Channeliser {
 public:
  Channeliser(const FilterBank& bank, std::size_t max_frames, std::size_t threads);

  /// Writes the spectra and the next history.
  void operator()(const FilterBank& bank, const Frames& frames);

 private:
  struct Workspace {
    Signals signals;
    Signals spare;
  };

  Fft fft_;
  std::uint32_t lanes_;
  std::vector<Workspace> workspaces_;
};

}  // namespace headrace::cpu
