#include "layout/instrument_clock.hpp"

namespace headrace {
namespace {

// Sums are made in femtoseconds, so that only the result is rounded to picoseconds.
constexpr Wide kFemtoseconds = 1'000'000'000'000'000;
constexpr Wide kPicoseconds = 1'000'000'000'000;

bool fits_64_bits(Wide value) { return value >> 64 == 0; }

/// The femtoseconds that `steps` take, at `per_second` times a second.
std::optional<Wide> duration_of(Wide steps, Wide per_second) {
  if (steps == 0) return 0;
  if (per_second <= 0 || per_second >> 76 != 0) return std::nullopt;
  const Wide seconds = floor_divide(steps, per_second);
  if (!fits_64_bits(seconds < 0 ? -seconds : seconds)) return std::nullopt;
  return seconds * kFemtoseconds +
         floor_divide((steps - seconds * per_second) * kFemtoseconds, per_second);
}

}  // namespace

std::optional<InstrumentClock::Reading> InstrumentClock::first_sample(const FieldValues& values,
                                                                      std::int64_t position) const {
  const Wide whole = seconds.evaluate(values);
  const Wide counted = ticks.evaluate(values);
  const Wide ticks_a_second = tick_rate.count.evaluate(values);
  if (!fits_64_bits(whole) || !fits_64_bits(counted)) return std::nullopt;
  const std::optional<Wide> packet = duration_of(counted * tick_rate.seconds, ticks_a_second);
  std::optional<Wide> into_frame = 0;
  if (sample_rate) {
    if (position == kUnknownPosition) return std::nullopt;
    const Wide bytes = row_bytes != 0 && position > 0 ? position % row_bytes : position;
    const Wide rate = sample_rate->count.evaluate(values);
    const Wide bits = sample_bits.evaluate(values);
    const bool usable = fits_64_bits(rate) && bits > 0 && bits >> 40 == 0;
    into_frame = duration_of(bytes * 8 * sample_rate->seconds, usable ? rate * bits : 0);
  }
  if (!packet || !into_frame) return std::nullopt;
  Wide time = whole * kFemtoseconds + *packet - *into_frame;
  // The frame began before the tick counter wrapped.
  if (*packet < *into_frame && seconds.is_constant() && !ticks.is_constant() &&
      fits_64_bits(ticks.cycle().period - 1)) {
    time += duration_of(ticks.cycle().period * tick_rate.seconds, ticks_a_second).value_or(0);
  }
  const Wide picoseconds = floor_divide(time + 500, 1000);
  const Wide result = floor_divide(picoseconds, kPicoseconds);
  if (!fits_64_bits(result)) return std::nullopt;
  return Reading{static_cast<std::uint64_t>(result),
                 static_cast<std::uint64_t>(picoseconds - result * kPicoseconds)};
}

FieldSet InstrumentClock::fields() const {
  const FieldSet used = seconds.fields() | ticks.fields() | tick_rate.count.fields();
  return sample_rate ? used | sample_rate->count.fields() | sample_bits.fields() : used;
}

}  // namespace headrace
