#include "pattern/signal.hpp"

#include <cstring>
#include <numbers>

#include "compute/element.hpp"
#include "pattern/pattern.hpp"

namespace headrace {
namespace {

double noise_at(std::uint64_t index) {
  return static_cast<double>(Pattern::mix(index) >> 11U) * 0x1p-52 - 1;
}

/// `value` gives each real number by its index.
template <typename Function>
Signal render(DType dtype, std::size_t bytes, Function value) {
  Signal signal(bytes);
  with_type(component_of(dtype), [&]<typename T>(T element) {
    for (std::size_t i = 0; i < bytes / sizeof element; ++i) {
      encode(static_cast<float>(value(i)), false, element);
      std::memcpy(&signal[i * sizeof element], &element, sizeof element);
    }
  });
  return signal;
}

}  // namespace

Signal make_spots(const ArrayType& frame, const Spots& spots) {
  const std::size_t elements = frame.size_bytes() / size_of(component_of(frame.dtype));
  // Each spot is in an interval of its own, so that no two coincide.
  std::vector<bool> lit(elements);
  const std::size_t interval = elements / spots.pixels;
  for (std::size_t spot = 0; spot < spots.pixels; ++spot)
    lit[spot * interval + Pattern::mix(~spot) % interval] = true;
  return render(frame.dtype, spots.every * frame.size_bytes(), [&](std::size_t i) {
    return spots.background + spots.noise * noise_at(i) +
           (i < elements && lit[i] ? spots.height : 0);
  });
}

Signal make_tone(const ArrayType& frame, const Tone& tone) {
  const std::size_t axes = frame.shape.size();
  const bool pairs = !is_complex(frame.dtype) && axes > 1 && frame.shape.back() == 2;
  const std::size_t parts = pairs || is_complex(frame.dtype) ? 2 : 1;
  const std::size_t samples = frame.shape[axes - (pairs ? 2 : 1)];
  return render(frame.dtype, frame.size_bytes(), [&](std::size_t i) {
    const std::size_t sample = i / parts % samples;
    const double angle = 2 * std::numbers::pi * tone.frequency * static_cast<double>(sample);
    return tone.amplitude * (i % parts == 0 ? std::cos(angle) : std::sin(angle)) +
           tone.noise * noise_at(i);
  });
}

Signal make_bars(const ArrayType& frame, double height) {
  const std::size_t width = frame.shape[1];
  const std::size_t channels = frame.shape.size() > 2 ? frame.shape[2] : 1;
  return render(frame.dtype, frame.size_bytes(), [&](std::size_t i) {
    const std::size_t bar = i / channels % width * 8 / width;
    return (bar >> (i % channels % 3) & 1U) != 0 ? height : 0;
  });
}

}  // namespace headrace
