#include "tools/inspect/counters.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "tools/inspect/payload_bounds.hpp"
#include "tools/inspect/ramp.hpp"

namespace headrace::inspect {
namespace {

constexpr std::uint32_t kMaxHeaderBytes = 128;
constexpr std::size_t kScreeningPackets = 256;  // Enough to rule out most fields.
constexpr std::size_t kMaxPositions = 1U << 16U;
constexpr std::size_t kMaxParts = 256;

using Values = std::vector<std::uint64_t>;

/// A field that may be a counter. `ranks` has each packet's value as an index from 0. Fields that
/// differ only in constant bytes have the same ranks, so they share an `equivalence_class` and are
/// scored against other fields only once.
struct Candidate {
  Counter counter;
  std::vector<std::uint32_t> ranks;
  double plausibility = 0;
  int lowest_changing_byte = 0;
  std::size_t equivalence_class = 0;
};

/// The offset from which fields would lie in the payload. Only a test pattern shows that offset,
/// and its bytes are also the ones that look like counters.
std::uint32_t pattern_start(const Samples& samples) {
  const auto ramp = find_ramp(samples);
  return ramp && !ramp->zeros ? ramp->start : kMaxHeaderBytes;
}

/// The offset of the first long run of bytes that change at random. No header is like that, and
/// searching such bytes for counters would take most of the time.
std::size_t noise_start(const Samples& samples, std::size_t limit) {
  constexpr std::size_t kRun = 24;
  const std::size_t count = std::min(samples.size(), kScreeningPackets);
  std::size_t start = 0;
  for (std::size_t at = 0; at < limit && count >= 16; ++at) {
    std::array<std::size_t, 256> changes{};
    for (std::size_t i = 1; i < count; ++i) {
      ++changes[static_cast<std::uint8_t>(std::to_integer<unsigned>(samples[i]->head[at]) -
                                          std::to_integer<unsigned>(samples[i - 1]->head[at]))];
    }
    if (std::ranges::max(changes) > 4 + count / 8) start = at + 1;
    // The header's last field may be noisy too, if packets come in any order.
    if (at + 1 - start == kRun) return start + 4;
  }
  return limit;
}

/// A field's last bytes may continue the pattern by chance, so such a field is only less likely.
double penalty_for_overlap(const Field& field, std::uint32_t pattern) {
  return field.end() > pattern ? 6 : 0;
}

Values values_of(const Field& field, std::span<const Sample* const> samples) {
  Values values;
  values.reserve(samples.size());
  for (const Sample* sample : samples) values.push_back(field.read(sample->head));
  return values;
}

Values distinct(Values values) {
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
  return values;
}

/// Undoes wrap-around, by taking each value to be the nearest one to its predecessor. The result
/// starts at 2^63, so that it can move in either direction.
Values unwrapped(const Field& field, const Values& values) {
  const unsigned unused = 64 - field.bits;
  Values result{std::uint64_t{1} << 63U};
  for (std::size_t i = 1; i < values.size(); ++i) {
    const auto ahead = static_cast<std::int64_t>((values[i] - values[i - 1]) << unused) >> unused;
    result.push_back(result.back() + static_cast<std::uint64_t>(ahead));
  }
  return result;
}

/// Returns the most common step between consecutive values, and the fraction of steps that equal
/// it.
std::pair<std::uint64_t, double> modal_step(const Values& values) {
  ValueCounts<std::uint64_t> steps;
  for (std::size_t i = 1; i < values.size(); ++i) steps.add(values[i] - values[i - 1]);
  return {steps.mode(), fraction(steps.weight(steps.mode()), values.size() - 1)};
}

bool on_steps(const Values& values, std::uint64_t step) {
  const std::uint64_t lowest = std::ranges::min(values);
  return std::ranges::all_of(values,
                             [&](std::uint64_t value) { return (value - lowest) % step == 0; });
}

Candidate candidate_of(const Field& field, const Values& values, std::uint64_t step) {
  const auto [lowest, highest] = std::ranges::minmax(values);
  std::uint64_t changing = 0;
  for (const std::uint64_t value : values) changing |= value ^ lowest;
  const bool carries = (63 - std::countl_zero(changing)) / 8 != std::countr_zero(changing) / 8;
  Candidate candidate{{field, lowest, step, 0, carries}};
  candidate.lowest_changing_byte = std::countr_zero(changing) / 8;
  candidate.plausibility =
      plausibility_of(field, highest) + (step == 1 ? 4 : 0) + (step == 1 && carries ? 1 : 0);
  return candidate;
}

/// Returns the median number of packets between two occurrences of the same value.
std::size_t median_gap(const std::vector<std::uint32_t>& ranks, std::size_t count) {
  std::vector<std::size_t> latest(count);
  std::vector<std::size_t> gaps;
  for (std::size_t number = 1; number <= ranks.size(); ++number) {
    const std::size_t before = std::exchange(latest[ranks[number - 1]], number);
    if (before != 0) gaps.push_back(number - before);
  }
  std::ranges::sort(gaps);
  return gaps.empty() ? ranks.size() : gaps[gaps.size() / 2];
}

/// A frame counter stays the same for several packets, and then rises.
std::optional<Candidate> as_frame_counter(const Field& field, const Samples& samples) {
  const auto screened = std::span(samples).first(std::min(samples.size(), kScreeningPackets));
  if (fraction(distinct(values_of(field, screened)).size(), screened.size()) > 0.7)
    return std::nullopt;
  const Values values = values_of(field, samples);
  // If the bits above the field change too, they belong to the counter and are not flags.
  if (Field whole = field; field.bits % 8 != 0) {
    whole.shift = field.bits;
    whole.bits = 8 * field.bytes - field.bits;
    if (distinct(values_of(whole, samples)).size() > 1) return std::nullopt;
  }
  const Values ids = unwrapped(field, values);
  std::size_t new_maxima = 1;
  std::uint64_t front = ids.front();
  for (const std::uint64_t id : ids) {
    new_maxima += id > front ? 1 : 0;
    front = std::max(front, id);
  }
  if (new_maxima < 2) return std::nullopt;
  const Values frames = distinct(ids);
  if (fraction(new_maxima, frames.size()) < 0.6) return std::nullopt;

  const std::uint64_t step = modal_step(frames).first;
  Candidate candidate = candidate_of(field, values, on_steps(frames, step) ? step : 0);
  const auto has = [&](std::uint64_t value) { return std::ranges::count(values, value) > 0; };
  candidate.counter.field.skips_zero = step == 1 && has(field.highest()) && has(1) && !has(0);
  candidate.counter.count = frames.size();
  // Low bytes that never change are more likely high bytes, in the other byte order.
  if (step % 0x10000 == 0) candidate.plausibility -= 2;
  // A frame that appears out of order may mean that the counter wraps earlier than this field does.
  if (new_maxima < frames.size()) candidate.plausibility -= 5;
  for (const std::uint64_t id : ids)
    candidate.ranks.push_back(
        static_cast<std::uint32_t>(std::ranges::lower_bound(frames, id) - frames.begin()));
  // A few frames may be open at once, but not all of them.
  if (median_gap(candidate.ranks, frames.size()) > std::clamp<std::size_t>(frames.size() / 3, 1, 8))
    return std::nullopt;
  return candidate;
}

/// A position field takes evenly spaced values. A window may leave many of them out.
std::optional<Candidate> as_position(const Field& field, const Samples& samples) {
  const Values early = distinct(
      values_of(field, std::span(samples).first(std::min(samples.size(), kScreeningPackets))));
  if (early.size() < 2 || modal_step(early).second < 0.4) return std::nullopt;
  const Values values = values_of(field, samples);
  const Values all = distinct(values);
  const std::uint64_t step = modal_step(all).first;
  const std::uint64_t last = (all.back() - all.front()) / step;
  if (last >= std::min(kMaxPositions, 4 * all.size()) || !on_steps(all, step)) return std::nullopt;
  Candidate candidate = candidate_of(field, values, step);
  candidate.counter.count = last + 1;
  candidate.plausibility -= 4 * (1 - fraction(all.size(), last + 1));
  if (all.front() == 0 || all.front() == step) candidate.plausibility += 2;
  const std::uint32_t size = (*std::ranges::max_element(samples, {}, &Sample::size))->size;
  // Prefer a byte offset. If the payload size is round, a single byte of the offset would otherwise
  // look just as good, as a packet counter.
  if (may_be_offset(step, size, field.end())) candidate.plausibility += 3;
  for (const std::uint64_t value : values)
    candidate.ranks.push_back(
        static_cast<std::uint32_t>(std::ranges::lower_bound(all, value) - all.begin()));
  return candidate;
}

template <typename Test>
std::vector<Candidate> candidates(const std::vector<Field>& fields, const Samples& samples,
                                  Test test) {
  std::vector<Candidate> found;
  std::map<std::vector<std::uint32_t>, std::size_t> classes;
  const std::uint32_t pattern = pattern_start(samples);
  for (const Field& field : fields) {
    auto candidate = test(field, samples);
    if (!candidate) continue;
    candidate->plausibility -= penalty_for_overlap(field, pattern);
    candidate->equivalence_class =
        classes.try_emplace(candidate->ranks, classes.size()).first->second;
    found.push_back(std::move(*candidate));
  }
  return found;
}

/// Scores a pair of fields from 0 to 1. The score is 1 if no two packets have the same frame and
/// position, and no position is empty between the first packet and the last.
double fit(const Candidate& frame, const Candidate& position, bool sparse) {
  const std::size_t width = std::ranges::max(position.ranks) + 1;
  const std::size_t packets = frame.ranks.size();
  if (frame.counter.count * width > (sparse ? 20 : 4) * packets + 2 * width) return 0;
  std::vector<bool> filled(frame.counter.count * width);
  std::size_t first = filled.size();
  std::size_t last = 0;
  std::size_t count = 0;
  std::size_t resets = 0;
  std::size_t from_start = 0;
  for (std::size_t i = 0; i < packets; ++i) {
    const std::size_t cell = frame.ranks[i] * width + position.ranks[i];
    if (i > 0 && frame.ranks[i] > last / width) {
      resets += position.ranks[i] <= position.ranks[i - 1] ? 1 : 0;
      from_start += position.ranks[i] <= width / 64 ? 1 : 0;
    }
    count += filled[cell] ? 0 : 1;
    filled[cell] = true;
    first = std::min(first, cell);
    last = std::max(last, cell);
  }
  // The low bits of any counter take each value once in every so many packets, wherever one starts.
  if (position.counter.fills_field() && fraction(from_start, frame.counter.count - 1) < 0.5)
    return 0;
  const double fits = fraction(count, packets) * fraction(count, last - first + 1);
  // A timestamp's upper bytes fit moderately well with any counter. A real position differs in that
  // it resets with each new frame.
  return fits < 0.9 && fraction(resets, frame.counter.count - 1) < 0.3 ? 0 : fits;
}

/// Returns the header offset of the field's byte of that significance, where 0 is the lowest.
int byte_of(const Field& field, int significance) {
  const int from_start = field.order == std::endian::big
                             ? static_cast<int>(field.bytes) - 1 - significance
                             : significance;
  return static_cast<int>(field.at) + from_start;
}

/// Lowers the score of two false matches, in both of which the position takes every value of its
/// bytes. One is noise. The other is a packet counter's lower half, which fits perfectly with its
/// upper half.
double discount_false_fit(double fits, const Candidate& frame, const Candidate& position) {
  const Counter& counter = position.counter;
  const std::size_t span = counter.count * counter.step;
  const int top = (static_cast<int>(std::bit_width(span - 1)) - 1) / 8;
  const int next = byte_of(frame.counter.field, frame.lowest_changing_byte);
  const bool fills_its_bytes = std::has_single_bit(span) && std::countr_zero(span) % 8 == 0;
  if (fills_its_bytes && std::abs(next - byte_of(counter.field, top)) == 1) {
    const bool whole_frames =
        position.ranks.front() == 0 && position.ranks.back() + 1 == counter.count;
    return whole_frames && counter.step == 1 ? 0.9 * fits : 0;
  }
  return span - 1 == counter.field.highest() && fits < 0.9 ? 0 : fits;
}

}  // namespace

std::vector<Field> possible_fields(const Samples& samples) {
  std::vector<bool> changes = changing_bytes(samples, kMaxHeaderBytes);
  changes.resize(noise_start(samples, changes.size()));
  const std::uint32_t pattern = pattern_start(samples);
  std::vector<Field> fields;
  for (const std::uint32_t bytes : {1U, 2U, 3U, 4U, 6U, 8U}) {
    for (std::uint32_t at = 0; at + bytes <= changes.size() && at <= pattern; ++at) {
      if (std::count(changes.begin() + at, changes.begin() + at + bytes, true) == 0) continue;
      for (const std::endian order : {std::endian::big, std::endian::little}) {
        if (bytes == 1 && order == std::endian::little) continue;
        // Flags often sit in the top bits.
        for (const std::uint32_t flags : {0U, 1U, 4U}) {
          if (flags == 0 || bytes <= 4)
            fields.push_back({"", at, bytes, order, 0, 8 * bytes - flags});
        }
      }
    }
  }
  return fields;
}

double plausibility_of(const Field& field, std::uint64_t highest) {
  constexpr std::array kByWidth{0.0, 0.0, 0.8, -1.0, 1.0, 0.0, -1.0, 0.0, 0.6};
  return kByWidth[field.bytes] + (field.at % field.bytes == 0 ? 1 : 0) -
         (field.bits % 8 != 0 ? 3 : 0) +
         (field.bytes > 1 && highest >> (8 * field.bytes - 8) == 0 ? 0.5 : 0);
}

std::vector<Counter> find_parts(const Samples& samples) {
  std::vector<Candidate> found = candidates(possible_fields(samples), samples, as_position);
  std::erase_if(found, [](const Candidate& candidate) {
    return candidate.counter.count > kMaxParts || candidate.counter.fills_field();
  });
  std::ranges::stable_sort(found, std::greater<>(), &Candidate::plausibility);
  std::vector<Counter> parts;
  std::set<std::size_t> classes;
  for (const Candidate& candidate : found) {
    if (classes.insert(candidate.equivalence_class).second) parts.push_back(candidate.counter);
  }
  return parts;
}

std::optional<Framing> find_framing(const Samples& samples, const std::optional<Counter>& part,
                                    bool sparse) {
  std::vector<Field> fields = possible_fields(samples);
  std::erase_if(fields, [&](const Field& field) { return part && overlap(field, part->field); });
  const std::vector<Candidate> frames = candidates(fields, samples, as_frame_counter);
  if (frames.empty()) return std::nullopt;
  const std::vector<Candidate> positions = candidates(fields, samples, as_position);
  std::map<std::pair<std::size_t, std::size_t>, double> fits;
  std::optional<Framing> best;
  double best_score = 0;
  const double least_if_simple = sparse ? 0.05 : 0.45;
  for (const Candidate& frame : frames) {
    for (const Candidate& position : positions) {
      const Field& one = frame.counter.field;
      const Field& other = position.counter.field;
      if (overlap(one, other)) continue;
      const auto [known, fresh] =
          fits.try_emplace({frame.equivalence_class, position.equivalence_class});
      if (fresh) known->second = fit(frame, position, sparse);
      const double quality = discount_false_fit(known->second, frame, position);
      const bool same_order = one.order == other.order || other.bytes == 1;
      const double score =
          400 * quality + frame.plausibility + position.plausibility + (same_order ? 1.5 : 0);
      const bool is_simple =
          frame.counter.step == 1 && position.counter.lowest <= position.counter.step;
      if (quality < (is_simple ? least_if_simple : 0.85) || score <= best_score) continue;
      best = {frame.counter, {position.counter}};
      best_score = score;
    }
  }
  return best;
}

std::optional<Counter> find_running_counter(const Samples& samples) {
  if (samples.size() < 3) return std::nullopt;
  const auto screened = std::span(samples).first(std::min(samples.size(), 4 * kScreeningPackets));
  std::optional<Candidate> best;
  const std::uint32_t pattern = pattern_start(samples);
  for (const Field& field : possible_fields(samples)) {
    const Values values = values_of(field, screened);
    const Values numbers = unwrapped(field, values);
    const auto [step, steady] = modal_step(numbers);
    const auto [lowest, highest] = std::ranges::minmax(numbers);
    if (step == 0 || step > field.highest() / 4 || steady < 0.6 ||
        fraction(distinct(numbers).size(), numbers.size()) < 0.9 ||
        (highest - lowest) / step > 2 * numbers.size()) {
      continue;
    }
    if (!on_steps(numbers, step)) continue;
    Candidate candidate = candidate_of(field, values, step);
    candidate.counter.count = (highest - lowest) / step + 1;
    candidate.plausibility += (candidate.counter.carries ? 4 : 0) - 0.01 * std::bit_width(step) -
                              penalty_for_overlap(field, pattern);
    if (!best || candidate.plausibility > best->plausibility) best = candidate;
  }
  return best ? std::optional(best->counter) : std::nullopt;
}

std::optional<double> counted_loss(const Counter& running, const Samples& samples) {
  constexpr std::int64_t kMaxJump = 4096;
  const Field& field = running.field;
  const unsigned unused = 64 - field.bits;
  const auto step = static_cast<std::int64_t>(running.step);
  std::set<std::int64_t> seen;
  std::uint64_t previous = 0;
  std::int64_t index = 0;
  std::size_t others = 0;
  for (const Sample* sample : samples) {
    if (sample->head.size() < field.end()) continue;
    const std::uint64_t value = field.read(sample->head);
    const auto ahead = static_cast<std::int64_t>((value - previous) << unused) >> unused;
    if (!seen.empty() &&
        (ahead % step != 0 || ahead / step > kMaxJump || ahead / step < -kMaxJump)) {
      ++others;
      continue;
    }
    index += seen.empty() ? 0 : ahead / step;
    previous = value;
    seen.insert(index);
  }
  // A counter of one byte hides a long burst of losses.
  if (field.bits < 16 || seen.empty() || fraction(others, samples.size()) > 0.05)
    return std::nullopt;
  return 1 - fraction(seen.size(), static_cast<std::size_t>(*seen.rbegin() - *seen.begin() + 1));
}

}  // namespace headrace::inspect
