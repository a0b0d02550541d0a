#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/sampling.hpp"
#include "monitor/curve_axis.hpp"

namespace headrace {

/// Tells the rate of the samples that a stage has turned into spectra. That takes a stream that
/// states its rate, and proof that the stage's input ran along time, one sample after another.
class SampleRate {
 public:
  /// `own_inputs` has what goes into each of this relay's own stages, which are the stream's last.
  SampleRate(const StreamInfo& stream, const CurveAxis& axis, const Sampling& sampling,
             std::span<const ArrayType> own_inputs);

  /// The samples in a second, or 0 if that is not known. Frames must come in their order.
  double of(const FrameInfo& frame);

 private:
  struct Moment {
    std::uint64_t id, restarts, seconds, picoseconds;
  };

  double from_times(const FrameInfo& frame);

  Sampling sampling_;
  bool runs_along_time_ = false;
  /// The sample times in a frame, or 0 if they are not known.
  std::uint64_t samples_ = 0;
  std::optional<std::size_t> rate_field_, seconds_field_, picoseconds_field_;
  std::optional<Moment> earlier_;
};

}  // namespace headrace
