#include "config/clock_config.hpp"

#include <cmath>
#include <numeric>

#include "config/field_config.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr double kHighestRate = 1e15;
constexpr std::uint64_t kMaxDivisor = 1'000'000'000;

/// Reads a decimal number or a fraction, such as 1712e6, 208984.375 or 30000/1001, without
/// rounding.
InstrumentClock::Rate parse_rate(std::string_view text) {
  const std::size_t slash = text.find('/');
  const double count = parse_number(text.substr(0, slash));
  std::uint64_t seconds = slash == std::string_view::npos ? 1 : parse_count(text.substr(slash + 1));
  for (std::uint64_t power = 1; seconds >= 1 && seconds <= kMaxDivisor;
       power *= 10, seconds *= 10) {
    const auto scale = static_cast<double>(power);
    const double scaled = std::round(count * scale);
    if (scaled <= 0 || scaled > kHighestRate || scaled / scale != count) continue;
    return {Expression(static_cast<std::uint64_t>(scaled)), static_cast<std::uint32_t>(seconds)};
  }
  reject(
      "a rate is a number above 0 and up to 1e15, with at most 15 digits and 9 decimals, or a "
      "fraction such as 30000/1001");
}

bool is_zero(const Expression& expression) {
  return expression.is_constant() && expression.range().lowest == 0;
}

/// The bytes of one step along an axis.
std::uint64_t step_bytes(const StreamInfo& frame, std::size_t axis) {
  return std::accumulate(frame.shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1,
                         frame.shape.end(), std::uint64_t{size_of(frame.dtype)},
                         std::multiplies<>());
}

void read_ticks(const Setting& setting, LayoutSpec& spec) {
  InstrumentClock& clock = spec.clock;
  if (const Setting* seconds = setting.find("seconds"))
    clock.seconds = read_expression(*seconds, spec);
  if (const Setting* ticks = setting.find("ticks")) clock.ticks = read_expression(*ticks, spec);
  if (const Setting* rate = setting.find("rate")) clock.tick_rate = rate->as(parse_rate);
  if (clock.seconds.is_constant() && clock.ticks.is_constant())
    setting.refuse("it needs a field that tells the time, as in `ticks: timestamp`");
  if (!is_zero(clock.ticks) && is_zero(clock.tick_rate.count))
    setting.refuse("it needs `rate`, the number of ticks in a second");
}

void read_samples(const Setting& setting, const StreamInfo& frame, InstrumentClock& clock) {
  if (const Setting* rate = setting.find("sample_rate")) clock.sample_rate = rate->as(parse_rate);
  if (!clock.sample_rate) return setting.forbid({"axis", "sample_bits"}, "it needs `sample_rate`");
  if (const Setting* given = setting.find("axis")) {
    const std::size_t axis = given->count(0, frame.shape.size() - 1);
    clock.row_bytes = static_cast<std::uint32_t>(step_bytes(frame, axis) * frame.shape[axis]);
    clock.sample_bits = Expression(Wide{8} * step_bytes(frame, axis));
  }
  if (const Setting* bits = setting.find("sample_bits"))
    clock.sample_bits = Expression(bits->count(1, 8 * frame.frame_bytes()));
}

}  // namespace

void read_clock(const Setting* clock, const StreamInfo& frame, LayoutSpec& spec) {
  if (clock != nullptr) {
    clock->allow({"seconds", "ticks", "rate", "sample_rate", "axis", "sample_bits"});
    read_ticks(*clock, spec);
    read_samples(*clock, frame, spec.clock);
    // Without a rate, the time would be that of whichever packet came first.
    if (!spec.clock.sample_rate && spec.counts != Numbering::Counts::frames && !spec.is_delimited())
      clock->refuse("a stream without frames needs `sample_rate`, the samples in a second");
  }
  if (is_zero(spec.clock.sample_bits)) {
    const std::size_t axis = spec.clock.row_bytes != 0 && frame.shape.size() > 1 ? 1 : 0;
    spec.clock.sample_bits = Expression(Wide{8} * step_bytes(frame, axis));
  }
}

}  // namespace headrace
