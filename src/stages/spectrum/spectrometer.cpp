#include "stages/spectrum/spectrometer.hpp"

#include <algorithm>
#include <utility>

namespace headrace::cpu {

Spectrometer::Spectrometer(const Segments& segments, std::span<const float> window)
    : segments_(segments),
      window_(window.begin(), window.end()),
      lanes_(std::clamp<std::size_t>(0x10000 / segments.size, 1, 8)),
      fft_(segments.size, lanes_),
      power_(segments.bins()) {}

void Spectrometer::load(const std::byte* from, std::uint32_t segment, std::size_t lane) {
  Fft::Signals& signals = fft_.signals();
  const std::size_t parts = segments_.complex ? 2 : 1;
  with_type(segments_.from.dtype, [&]<typename T>(T) {
    const T* sample = reinterpret_cast<const T*>(from) + segments_.start_of(segment) * parts;
    for (std::size_t i = 0; i < window_.size(); ++i, sample += parts) {
      float real = 0;
      float imaginary = 0;
      decode(sample[0], segments_.from.marks, real);
      if (parts == 2) decode(sample[1], segments_.from.marks, imaginary);
      signals.real[i * lanes_ + lane] = real * window_[i];
      signals.imaginary[i * lanes_ + lane] = imaginary * window_[i];
    }
  });
}

void Spectrometer::add(std::size_t lane, std::uint32_t segment, float* spectra) {
  const auto& [real, imaginary] = fft_.signals();
  for (std::size_t bin = 0, at = lane; bin < power_.size(); ++bin, at += lanes_) {
    power_[bin] += real[at] * real[at] + imaginary[at] * imaginary[at];
  }
  if ((segment + 1) % segments_.averaged != 0) return;
  float* const spectrum = spectra + segment / segments_.averaged * power_.size();
  for (std::uint32_t bin = 0; bin < power_.size(); ++bin) {
    encode(static_cast<float>(std::exchange(power_[bin], 0) / segments_.averaged), false,
           spectrum[segments_.output_index(bin)]);
  }
}

void Spectrometer::operator()(const Frames& frames) {
  const std::uint32_t per_frame = segments_.rows * segments_.per_row;
  const std::uint32_t end = frames.count * per_frame;
  std::vector<std::uint32_t> loaded;
  for (std::uint32_t segment = 0; segment < end; loaded.clear()) {
    for (; segment < end && loaded.size() < lanes_; ++segment) {
      if (frames.keep[segment / per_frame] == 0) continue;
      load(frames.from, segment, loaded.size());
      loaded.push_back(segment);
    }
    if (!loaded.empty()) fft_.transform();
    for (std::size_t lane = 0; lane < loaded.size(); ++lane)
      add(lane, loaded[lane], reinterpret_cast<float*>(frames.to));
  }
}

}  // namespace headrace::cpu
