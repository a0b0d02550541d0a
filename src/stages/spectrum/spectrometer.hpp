#pragma once

#include <span>
#include <vector>

#include "stages/spectrum/fft.hpp"
#include "stages/spectrum/segments.hpp"
#include "stages/step.hpp"

namespace headrace::cpu {

/// Computes averaged power spectra on the CPU. Each thread transforms up to 8 segments at a time.
///
/// The threads share a batch in runs of consecutive segments. A run holds whole spectra or, if a
/// spectrum is longer than a run, one part of it. Runs do not depend on the number of threads, so
/// neither do the results.
class Spectrometer {
 public:
  Spectrometer(const Segments& segments, std::span<const float> window,
               const StageContext& context);

  /// Queues the work on the processor.
  void operator()(const Frames& frames);

 private:
  struct Workspace {
    Signals signals;
    Signals spare;
    std::vector<float> powers;
    std::vector<double> sums;
  };

  [[nodiscard]] std::size_t runs_in(std::size_t frames) const;
  void compute_run(const Frames& frames, std::size_t run, Workspace& workspace);
  /// Adds up the parts of each spectrum.
  void join_parts(const Frames& frames);

  Processor& processor_;
  Segments segments_;
  std::vector<float> window_;
  Fft fft_;
  std::uint32_t lanes_;
  std::uint32_t per_run_;
  /// How many runs a spectrum is divided into.
  std::uint32_t parts_;
  std::vector<Workspace> workspaces_;
  /// Each run's sums, if spectra have several parts.
  std::vector<double> part_sums_;
};

}  // namespace headrace::cpu
