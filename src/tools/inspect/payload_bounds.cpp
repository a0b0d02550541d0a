#include "tools/inspect/payload_bounds.hpp"

#include <bit>
#include <cmath>
#include <numeric>

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxCompared = 2048;
constexpr std::uint32_t kMaxHeader = 256;

/// Returns, for each byte, how often it changes by its most common amount from one packet to the
/// next. This steadiness is 1 for constants and counters, and nearly 0 for noise.
template <typename Part>
std::vector<double> steadiness(const Samples& samples, Part part) {
  const std::size_t count = std::min(samples.size(), kMaxCompared);
  std::vector<double> profile;
  for (std::size_t at = 0; at < std::min((samples.front()->*part).size(), Sample::kHeadBytes);
       ++at) {
    std::array<std::size_t, 256> changes{};
    for (std::size_t i = 1; i < count; ++i) {
      ++changes[static_cast<std::uint8_t>(std::to_integer<unsigned>((samples[i]->*part)[at]) -
                                          std::to_integer<unsigned>((samples[i - 1]->*part)[at]))];
    }
    profile.push_back(fraction(std::ranges::max(changes), count - 1));
  }
  return profile;
}

/// Returns the payload's median steadiness for each byte of a short period. A single figure would
/// not do, because an element's high bytes are often steadier than its low ones.
std::vector<double> payload_steadiness(std::span<const double> profile, std::size_t from) {
  const std::size_t period = profile.size() - from >= 96 ? 24 : 4;
  std::vector<double> expected(period);
  for (std::size_t phase = 0; phase < period; ++phase) {
    std::vector<double> values;
    for (std::size_t at = phase; at < profile.size(); at += period) {
      if (at >= from) values.push_back(profile[at]);
    }
    std::ranges::sort(values);
    expected[phase] = values.empty() ? 0 : values[(values.size() - 1) / 2];
  }
  return expected;
}

int roundness(std::uint32_t size) {
  return std::max(std::min(std::countr_zero(size), 10), size % 100 == 0 ? 6 : 0);
}

}  // namespace

bool may_be_offset(std::uint64_t step, std::uint32_t size, std::uint32_t min_header) {
  return step >= 16 && step <= size - min_header && size - step <= kMaxHeader;
}

PayloadBounds find_payload_bounds(const Samples& samples, std::uint32_t min_header,
                                  std::uint64_t step) {
  const std::uint32_t size = samples.front()->size;
  if (min_header >= size) return {};
  const std::vector<double> profile = steadiness(samples, &Sample::head);
  const std::vector<double> expected =
      payload_steadiness(profile, std::max<std::size_t>(min_header, profile.size() * 2 / 3));
  const double tolerance = std::min(0.1 + 1 / std::sqrt(static_cast<double>(samples.size())), 0.4);
  const auto [noisiest, quietest] = std::ranges::minmax(expected);
  const bool all_noise = quietest < 0.5;

  PayloadBounds bounds{min_header};
  const std::vector<double> tail = steadiness(samples, &Sample::tail);
  while (all_noise && bounds.trailer < tail.size() && tail[bounds.trailer] > 0.9 &&
         min_header + bounds.trailer + 1 < size) {
    ++bounds.trailer;
  }
  if (may_be_offset(step, size, min_header)) {
    const auto rest = static_cast<std::uint32_t>(size - step);
    bounds.trailer = std::min(bounds.trailer, rest - min_header);
    return {rest - bounds.trailer, bounds.trailer, true};
  }

  // A header may contain noise, such as a checksum, but this many bytes in a row that look like
  // payload end it.
  constexpr std::size_t kMaxNoisyBytes = 24;
  const std::size_t end = std::min<std::size_t>(profile.size(), size - bounds.trailer);
  std::size_t start = min_header;
  for (std::size_t at = start; at < std::min(end, start + kMaxNoisyBytes) && start <= kMaxHeader;
       ++at) {
    if (std::abs(profile[at] - expected[at % expected.size()]) > tolerance) start = at + 1;
  }
  if (start < end && start <= kMaxHeader) bounds.header = static_cast<std::uint32_t>(start);

  // The header's last bytes may look like payload. The only evidence is then that a slightly longer
  // header gives a rounder payload size.
  const std::uint32_t max_extra = noisiest > 0.9 ? 128 : 8;
  const std::uint32_t payload = size - bounds.trailer - bounds.header;
  const bool ends_inside_number = bounds.header > min_header && profile[bounds.header - 1] < 0.7;
  int roundest = all_noise && !ends_inside_number ? std::max(roundness(payload) + 4, 7)
                                                  : std::max(roundness(payload), 3);
  std::uint32_t more = 0;
  for (std::uint32_t extra = 1; extra <= max_extra && extra < payload; ++extra) {
    if (roundness(payload - extra) <= roundest) continue;
    roundest = roundness(payload - extra);
    more = extra;
  }
  bounds.header += more;
  return bounds;
}

}  // namespace headrace::inspect
