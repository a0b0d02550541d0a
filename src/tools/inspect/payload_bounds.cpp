#include "tools/inspect/payload_bounds.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "tools/inspect/ramp.hpp"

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

/// A multiple of 64 or of 100, which a designer is likely to have chosen for a payload.
constexpr int kRound = 6;

/// How many bytes, up to `limit`, to take off a payload to make its size roundest, and at least as
/// round as `least`.
std::uint32_t excess_of(std::uint32_t payload, std::uint32_t limit, int least) {
  int roundest = std::max(roundness(payload), least - 1);
  std::uint32_t excess = 0;
  for (std::uint32_t extra = 1; extra <= limit && extra < payload; ++extra) {
    if (roundness(payload - extra) <= roundest) continue;
    roundest = roundness(payload - extra);
    excess = extra;
  }
  return excess;
}

std::string noise_doubt(std::uint32_t bytes, std::uint32_t payload) {
  return fmt::format(
      "the payload seems to have {} bytes, but {} more look like data, and may be a checksum "
      "before "
      "it or after it",
      payload, bytes);
}

/// What the bytes alone show of the bounds.
struct Appearance {
  PayloadBounds bounds;
  /// Whether the payload is as steady as a header, which may therefore be longer than it looks.
  bool blends = false;
  /// How many of the bytes after the header could be the noisy end of its last field.
  std::uint32_t slack = 0;
};

Appearance appearance_of_ramp(const Samples& samples, std::uint32_t min_header, const Ramp& ramp) {
  const std::uint32_t size = samples.front()->size;
  // A header's last bytes may continue the ramp by chance.
  Appearance seen{{std::max(min_header, ramp.start), ramp.trailer.value_or(0)}, ramp.zeros, 3};
  if (!ramp.trailer) seen.bounds.doubt = "the payload's test pattern ends long before the datagram";
  if (seen.bounds.header + seen.bounds.trailer >= size) return {{min_header}, true};
  const std::uint32_t payload = size - seen.bounds.header - seen.bounds.trailer;
  if (ramp.word_bytes > 1 && payload % 2 == 1 && payload > 1) ++seen.bounds.header;
  if (!ramp.zeros) return seen;

  // In sparse data, each element is lit now and then, and the zeros that end a header never are.
  const std::vector<bool> changes = changing_bytes(samples, Sample::kHeadBytes);
  const auto rest =
      changes.begin() + std::min<std::ptrdiff_t>(seen.bounds.header, std::ssize(changes));
  const auto lit = static_cast<std::size_t>(std::count(rest, changes.end(), true));
  if (fraction(lit, static_cast<std::size_t>(changes.end() - rest)) > 0.2) {
    seen.blends = false;
    seen.slack = static_cast<std::uint32_t>(std::find(rest, changes.end(), true) - rest);
  }
  return seen;
}

Appearance appearance_of_data(const Samples& samples, std::uint32_t min_header) {
  const std::uint32_t size = samples.front()->size;
  const std::vector<double> profile = steadiness(samples, &Sample::head);
  const std::vector<double> expected =
      payload_steadiness(profile, std::max<std::size_t>(min_header, profile.size() * 2 / 3));
  const double tolerance = std::min(0.1 + 1 / std::sqrt(static_cast<double>(samples.size())), 0.4);
  const auto [noisiest, quietest] = std::ranges::minmax(expected);
  Appearance seen{{min_header}, noisiest > 0.9};
  PayloadBounds& bounds = seen.bounds;

  // A trailer may end in noise, such as a checksum, but this many noisy bytes are payload.
  constexpr std::uint32_t kMaxNoisyEnd = 8;
  const std::vector<double> tail = steadiness(samples, &Sample::tail);
  for (std::uint32_t back = 0;
       back < tail.size() && back <= bounds.trailer + kMaxNoisyEnd && min_header + back + 1 < size;
       ++back) {
    const double usual = quietest < 0.5 ? quietest : expected[(size - 1 - back) % expected.size()];
    if (std::abs(tail[back] - usual) > 0.3 + tolerance / 2) bounds.trailer = back + 1;
  }

  // The same goes for a header, with more bytes.
  constexpr std::size_t kMaxNoisyBytes = 24;
  const std::size_t end = std::min<std::size_t>(profile.size(), size - bounds.trailer);
  std::size_t start = min_header;
  for (std::size_t at = start; at < std::min(end, start + kMaxNoisyBytes) && start <= kMaxHeader;
       ++at) {
    if (std::abs(profile[at] - expected[at % expected.size()]) > tolerance) start = at + 1;
  }
  if (start < end && start <= kMaxHeader) {
    bounds.header = static_cast<std::uint32_t>(start);
  } else if (start > min_header) {
    bounds.doubt = "nothing shows where the header ends";
  }

  const bool ends_inside_number = bounds.header > min_header && profile[bounds.header - 1] < 0.7;
  if (ends_inside_number) seen.slack = 4;
  // A constant byte at the end of a header looks like the high byte of an element.
  while (!seen.blends && bounds.header + seen.slack < end &&
         profile[bounds.header + seen.slack] > 0.9)
    ++seen.slack;
  return seen;
}

}  // namespace

std::vector<bool> changing_bytes(const Samples& samples, std::size_t limit) {
  for (const Sample* sample : samples) limit = std::min(limit, sample->head.size());
  std::vector<std::byte> differences(limit);
  for (const Sample* sample : samples) {
    for (std::size_t at = 0; at < limit; ++at)
      differences[at] |= sample->head[at] ^ samples.front()->head[at];
  }
  std::vector<bool> changes(limit);
  for (std::size_t at = 0; at < limit; ++at) changes[at] = differences[at] != std::byte{};
  return changes;
}

bool may_be_offset(std::uint64_t step, std::uint32_t size, std::uint32_t min_header) {
  return step >= 16 && step <= size - min_header && size - step <= kMaxHeader;
}

PayloadBounds find_payload_bounds(const Samples& samples, std::uint32_t min_header,
                                  std::uint64_t step) {
  const std::uint32_t size = samples.front()->size;
  if (min_header >= size) return {.doubt = "the counters leave no room for a payload"};
  const auto ramp = find_ramp(samples);
  auto [bounds, blends, slack] = ramp ? appearance_of_ramp(samples, min_header, *ramp)
                                      : appearance_of_data(samples, min_header);
  const std::uint32_t payload = size - bounds.header - bounds.trailer;

  // A field that counts samples or time also rises in large steps. It is a byte offset only if it
  // leaves nothing out that looks like data.
  constexpr std::uint32_t kMaxChecksum = 32;
  if (may_be_offset(step, size, min_header) && step > payload / 2 &&
      (step + kMaxChecksum >= payload || blends || step + slack >= payload)) {
    const auto exact = static_cast<std::uint32_t>(step);
    const std::uint32_t trailer = std::min(bounds.trailer, size - exact - min_header);
    return {size - exact - trailer, trailer, true,
            blends || exact + slack >= payload ? "" : noise_doubt(payload - exact, exact)};
  }

  const std::uint32_t excess = excess_of(payload, slack, 5);
  bounds.header += excess > 0 || slack == 0 || ramp ? excess : payload % 2;
  const std::uint32_t kept = size - bounds.header - bounds.trailer;
  if (blends && roundness(kept) < kRound) {
    bounds.header += excess_of(kept, 128, kRound);
    bounds.doubt = "the payload hardly changes, so nothing shows where the header ends";
  } else if (const std::uint32_t noise = excess_of(kept, 8, 8);
             std::has_single_bit(noise) && noise > 1 && !ramp) {
    bounds.doubt = noise_doubt(noise, kept - noise);
    bounds.trailer += noise;
  }
  return bounds;
}

}  // namespace headrace::inspect
