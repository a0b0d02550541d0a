#include "stages/pixel/calibration_loops.hpp"

// Highway compiles this file once for each of these instruction sets. Choosing among the gains is
// limited by arithmetic, so AVX-512 and its masks pay here.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/pixel/calibration_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;

/// The vector form of Calibration::switched, which also takes words of the first gain. It loads
/// the constants of all gains, since that is faster than gathering each lane's own.
HWY_INLINE hn::Vec<Floats> calibrate_any_gain(hn::Vec<Floats> number, const float* subtract,
                                              const float* divide, std::size_t pixels) {
  const Floats floats;
  const auto from = [&](float start) HWY_ATTR { return hn::Ge(number, hn::Set(floats, start)); };
  const auto is = [&](float word) HWY_ATTR { return hn::Eq(number, hn::Set(floats, word)); };
  const auto switched = from(0x4000);
  const auto third = from(0xc000);
  const auto choose = [&](const float* planes) HWY_ATTR {
    const auto later = hn::IfThenElse(third, hn::LoadU(floats, planes + 2 * pixels),
                                      hn::LoadU(floats, planes + pixels));
    return hn::IfThenElse(switched, later, hn::LoadU(floats, planes));
  };
  const auto gain_bits = hn::IfThenElse(third, hn::Set(floats, 0xc000),
                                        hn::IfThenElseZero(switched, hn::Set(floats, 0x4000)));
  const auto invalid = hn::Or(hn::AndNot(third, from(0x8000)), hn::Or(is(0xffff), is(0x4000)));
  const auto value = hn::Div(hn::Sub(hn::Sub(number, gain_bits), choose(subtract)), choose(divide));
  return hn::IfThenElse(invalid, hn::Set(floats, kNan), value);
}

}  // namespace

void calibrate_numbers(const PixelMap& map, std::size_t first, std::span<float> numbers) {
  const Calibration calibration = map.calibration;
  const std::size_t pixels = map.elements;
  const float* const subtract = calibration.subtract + first;
  const float* const divide = calibration.divide + first;
  const bool has_gains = calibration.kind == Calibration::Kind::jungfrau;
  const Floats floats;
  const auto first_gain_end = hn::Set(floats, Calibration::kFirstGainEnd);
  std::size_t i = 0;
  for (; i + hn::Lanes(floats) <= numbers.size(); i += hn::Lanes(floats)) {
    const auto number = hn::LoadU(floats, &numbers[i]);
    const bool switched = has_gains && !hn::AllFalse(floats, hn::Ge(number, first_gain_end));
    hn::StoreU(switched ? calibrate_any_gain(number, subtract + i, divide + i, pixels)
                        : hn::Div(hn::Sub(number, hn::LoadU(floats, subtract + i)),
                                  hn::LoadU(floats, divide + i)),
               floats, &numbers[i]);
  }
  for (; i < numbers.size(); ++i) {
    numbers[i] = has_gains && numbers[i] >= Calibration::kFirstGainEnd
                     ? calibration.switched(numbers[i], first + i, pixels)
                     : (numbers[i] - subtract[i]) / divide[i];
  }
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(calibrate_numbers);

void calibrate(const PixelMap& map, std::size_t first, std::span<float> numbers) {
  HWY_DYNAMIC_DISPATCH(calibrate_numbers)(map, first, numbers);
}

}  // namespace headrace::cpu
#endif
