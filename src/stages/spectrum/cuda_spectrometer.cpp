#include "stages/spectrum/cuda_spectrometer.hpp"

#include "stages/launch.hpp"

namespace headrace::cuda {

Spectrometer::Spectrometer(const Segments& segments, std::span<const float> window,
                           const StageContext& context)
    : segments_(segments),
      max_segments_(context.max_frames * segments.rows * segments.per_row),
      stream_(context.processor.stream()),
      window_(context.processor.load(std::as_bytes(window))),
      cut_(MemoryKind::device,
           (segments.complex ? 2 : 1) * sizeof(float) * max_segments_ * segments.size),
      transformed_(MemoryKind::device, 2 * sizeof(float) * max_segments_ * segments.bins()),
      plan_(segments.size, segments.complex, max_segments_, stream_) {}

void Spectrometer::operator()(const Frames& frames) const {
  cut_segments(segments_, window_.as<float>(), frames, cut_.as<float>(), stream_);
  check_launch();
  // A plan has a fixed number of segments, so a partial batch is transformed as if it were full.
  // That does no harm, because batches are partial only when the GPU has time to spare.
  plan_.run(cut_.as<float>(), transformed_.as<float>());
  average_power(segments_, transformed_.as<float>(), frames, stream_);
  check_launch();
}

}  // namespace headrace::cuda
