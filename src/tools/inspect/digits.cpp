#include "tools/inspect/digits.hpp"

#include <bit>

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxDigits = 5;

/// Where a field goes from the top of its values to the bottom.
struct Rollovers {
  Digit digit;
  /// For each sample: 1 just after a rollover, -1 if reordering has undone one, and otherwise 0.
  std::vector<int> carries;
  std::size_t count = 0;
  std::size_t exact = 0;  ///< How many go from the very top to the very bottom.
};

std::optional<Rollovers> find_rollovers(const Field& field, std::uint64_t step,
                                        const Samples& samples) {
  const auto value = [&](std::size_t index) { return field.read(samples[index]->head); };
  std::uint64_t lowest = field.highest();
  std::uint64_t highest = 0;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    lowest = std::min(lowest, value(i));
    highest = std::max(highest, value(i));
  }
  const std::uint64_t span = highest - lowest;
  // A field that comes this close to full wraps by itself, and may have lost its last value.
  if (span == 0 || (field.highest() - span) / 2 < step) return std::nullopt;

  Rollovers found{{field, lowest, span + step}, std::vector<int>(samples.size())};
  const std::uint64_t half = found.digit.radix / 2;
  std::vector<Duration> waits;
  std::size_t smooth = 0;
  for (std::size_t i = 1; i < samples.size(); ++i) {
    if (value(i) > value(i - 1)) {
      found.carries[i] = value(i) - value(i - 1) > half ? -1 : 0;
      waits.push_back(samples[i]->time - samples[i - 1]->time);
    } else if (value(i - 1) - value(i) >= half) {
      found.carries[i] = 1;
    }
  }
  if (waits.empty()) return std::nullopt;
  std::ranges::sort(waits);
  const Duration usual = waits[waits.size() * 9 / 10];
  for (std::size_t i = 1; i < samples.size(); ++i) {
    if (found.carries[i] != 1) continue;
    const std::uint64_t skipped = (span - (value(i - 1) - value(i))) / step;
    const Duration wait = samples[i]->time - samples[i - 1]->time;
    ++found.count;
    found.exact += skipped == 0 ? 1 : 0;
    smooth += skipped <= 3 && wait <= usual * (2 + static_cast<int>(skipped)) ? 1 : 0;
  }
  return fraction(smooth, found.count) > 0.6 ? std::optional(found) : std::nullopt;
}

/// Whether `higher` rises at the rollovers, and nowhere else. With `by_one`, it must rise by 1.
bool takes_carries(const Field& higher, const Rollovers& rollovers, const Samples& samples,
                   bool by_one) {
  std::size_t wrong = 0;
  for (std::size_t i = 1; i < samples.size() && wrong <= rollovers.count / 4; ++i) {
    const unsigned unused = 64 - higher.bits;
    const std::uint64_t change = higher.read(samples[i]->head) - higher.read(samples[i - 1]->head);
    const auto rise = static_cast<std::int64_t>(change << unused) >> unused;
    wrong +=
        (by_one ? rise : std::clamp<std::int64_t>(rise, -1, 1)) == rollovers.carries[i] ? 0 : 1;
  }
  return wrong <= rollovers.count / 4;
}

/// Finds the lowest bits of a field that roll over into the rest before they are full.
std::optional<Digit> find_low_digit(const Field& field, const Samples& samples) {
  std::uint64_t changing = 0;
  for (const Sample* sample : samples)
    changing |= field.read(sample->head) ^ field.read(samples.front()->head);
  for (std::uint32_t bits = 2; bits < field.bits; ++bits) {
    if ((changing >> bits & 1U) == 0) continue;
    Field low = field;
    low.bits = bits;
    Field high = field;
    high.shift += bits;
    high.bits -= bits;
    const auto rollovers = find_rollovers(low, 1, samples);
    // A burst of losses ends at a multiple of 2^bits by chance, but only once in 2^bits times.
    if (rollovers && rollovers->digit.lowest == 0 && rollovers->exact * bits >= 8 &&
        takes_carries(high, *rollovers, samples, false)) {
      return rollovers->digit;
    }
  }
  return std::nullopt;
}

std::optional<Field> find_higher_digit(const Rollovers& rollovers, const std::vector<Digit>& lower,
                                       const Samples& samples) {
  std::optional<Field> best;
  double best_score = 0;
  for (const Field& field : possible_fields(samples)) {
    const auto overlaps = [&](const Digit& digit) { return overlap(digit.field, field); };
    if (std::ranges::any_of(lower, overlaps) || !takes_carries(field, rollovers, samples, true))
      continue;
    const double score = plausibility_of(field, field.read(samples.back()->head)) +
                         (field.order == rollovers.digit.field.order ? 1.5 : 0);
    if (best && score <= best_score) continue;
    best = field;
    best_score = score;
  }
  return best;
}

}  // namespace

std::vector<Digit> find_digits(const Counter& counter, const Samples& samples) {
  std::vector<Digit> digits{{counter.field}};
  if (counter.step == 0 || counter.field.skips_zero) return digits;
  while (digits.size() < kMaxDigits) {
    Field field = digits.back().field;
    const std::uint64_t step = digits.size() == 1 ? counter.step : 1;
    if (const auto low = step == 1 ? find_low_digit(field, samples) : std::nullopt) {
      digits.back() = *low;
      field.shift += low->field.bits;
      field.bits -= low->field.bits;
      digits.push_back({field});
      continue;
    }
    const auto rollovers = find_rollovers(field, step, samples);
    if (!rollovers) break;
    const auto higher = find_higher_digit(*rollovers, digits, samples);
    // With nothing to carry into, going back once is more likely a restart than a wrap.
    const std::uint64_t radix = rollovers->digit.radix;
    if (higher || rollovers->exact > 1 || (std::has_single_bit(radix) && radix >= 256))
      digits.back() = rollovers->digit;
    if (!higher) break;
    digits.push_back({*higher});
  }
  return digits;
}

bool counts_seconds(const Field& field, const Samples& samples) {
  const auto too_short = [&](const Sample* sample) { return sample->head.size() < field.end(); };
  if (std::ranges::any_of(samples, too_short)) return false;
  std::vector<Time> ticks;
  std::uint64_t front = field.read(samples.front()->head);
  for (std::size_t i = 1; i < samples.size(); ++i) {
    const std::uint64_t value = field.read(samples[i]->head);
    if (value <= front) continue;
    if (samples[i]->time - samples[i - 1]->time > 100ms) return false;
    front = value;
    ticks.push_back(samples[i]->time);
  }
  const auto uneven = [](Time one, Time next) { return std::chrono::abs(next - one - 1s) > 50ms; };
  return ticks.size() > 1 && std::ranges::adjacent_find(ticks, uneven) == ticks.end();
}

}  // namespace headrace::inspect
