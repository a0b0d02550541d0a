#include "tools/bench/known_frames.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "codec/bslz4.hpp"
#include "core/fail.hpp"
#include "pattern/pattern.hpp"

namespace headrace::bench {
namespace {

template <typename T>
constexpr T kInvalidCount =
    std::is_signed_v<T> ? std::numeric_limits<T>::min() : std::numeric_limits<T>::max();

bool is_bad_pixel(std::size_t pixel) { return Pattern::mix(~pixel) % 2000 == 0; }

/// `uniform` is from 0 to 1, and `none` is the chance of no photon.
unsigned poisson(double uniform, double mean, double none) {
  unsigned count = 0;
  for (double chance = none; (uniform -= chance) > 0 && chance > 0;) chance *= mean / ++count;
  return count;
}

/// Nearly normal, with a deviation of 1, and never beyond 3.5. No count is therefore in doubt.
double bell(std::uint64_t bits) {
  const auto sum =
      (bits & 255U) + (bits >> 8U & 255U) + (bits >> 16U & 255U) + (bits >> 24U & 255U);
  return (static_cast<double>(sum) - 510) / 147.8;
}

bool same_bytes(Bytes one, Bytes other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size()) == 0;
}

}  // namespace

template <typename T>
Signal make_photons(std::size_t pixels, double mean) {
  Signal signal(kKnownFrames * pixels * sizeof(T));
  const double none = std::exp(-mean);
  for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
    const bool bad = is_bad_pixel(pixel);
    for (std::size_t i = pixel; i < kKnownFrames * pixels; i += pixels) {
      const std::uint64_t bits = Pattern::mix(i);
      unsigned count = poisson(static_cast<double>(bits >> 32U) * 0x1p-32, mean, none);
      if (bits % 10000 == 0) count += static_cast<unsigned>(Pattern::mix(bits) % 2000);
      count = std::min<unsigned>(count, std::numeric_limits<T>::max() - 1);
      const T value = bad ? kInvalidCount<T> : static_cast<T>(count);
      std::memcpy(&signal[i * sizeof(T)], &value, sizeof(T));
    }
  }
  return signal;
}
template Signal make_photons<std::uint8_t>(std::size_t, double);
template Signal make_photons<std::int16_t>(std::size_t, double);
template Signal make_photons<std::uint32_t>(std::size_t, double);

Signal make_noise(std::size_t frame_bytes) {
  Signal signal(kKnownFrames * frame_bytes);
  for (std::size_t i = 0; i < signal.size(); ++i)
    signal[i] = static_cast<std::byte>(Pattern::mix(i));
  return signal;
}

JungfrauRun::JungfrauRun(const Signal& photons) : raw(photons.size()) {
  struct GainStage {
    unsigned bits;
    double pedestal;
    double noise;
  };
  // The real noise of the later stages is above a photon. Here it is small, to keep counts exact.
  constexpr std::array<GainStage, 3> kStages{
      {{0, 3000, 12}, {0x4000, 15000, 1}, {0xc000, 15000, 0}}};
  const std::size_t pixels = photons.size() / kKnownFrames / sizeof(std::int16_t);
  pedestals.resize(kStages.size() * pixels);
  for (std::size_t i = 0; i < pedestals.size(); ++i)
    pedestals[i] =
        static_cast<float>(kStages.at(i / pixels).pedestal + 200 * bell(Pattern::mix(i)));
  for (std::size_t i = 0; i < kKnownFrames * pixels; ++i) {
    const int count = std::max<int>(load<std::int16_t>(&photons[2 * i]), 0);
    const std::size_t stage = count < 24 ? 0 : count < 700 ? 1 : 2;
    const double adu = pedestals[stage * pixels + i % pixels] + count * kKev * kGains.at(stage) +
                       kStages.at(stage).noise * bell(Pattern::mix(~i) >> 16U);
    const auto word = static_cast<std::uint16_t>(kStages.at(stage).bits + std::lround(adu));
    std::memcpy(&raw[2 * i], &word, sizeof word);
  }
  for (std::size_t i = 0; i < pedestals.size(); ++i) {
    if (is_bad_pixel(i % pixels)) pedestals[i] = std::numeric_limits<float>::quiet_NaN();
  }
}

Bytes ChunkChecker::frame(std::uint64_t id) const {
  const std::size_t bytes = frames_.size() / kKnownFrames;
  return Bytes(frames_).subspan(id % kKnownFrames * bytes, bytes);
}

void ChunkChecker::check_in_full(std::uint64_t id, Bytes chunk) const {
  std::vector<std::byte> plain(frame(id).size());
  bslz4::decompress(chunk, element_bytes_, plain);
  if (!same_bytes(plain, frame(id))) fail("frame {} is wrong once it is decompressed", id);
}

void ChunkChecker::check(std::uint64_t id, Bytes chunk) {
  Known& known = known_.at(id % kKnownFrames);
  // The check stays outside, because under ThreadSanitizer a call that throws blocks later ones.
  bool first = false;
  std::call_once(known.once, [&] {
    known.chunk.assign(chunk.begin(), chunk.end());
    first = true;
  });
  if (first || !same_bytes(chunk, known.chunk)) check_in_full(id, chunk);
  chunk_bytes_ += chunk.size();
  ++checked_;
}

double ChunkChecker::ratio() const {
  return static_cast<double>(checked_ * frame(0).size()) / static_cast<double>(chunk_bytes_);
}

double ChunkChecker::ratio_of_library() const {
  std::vector<std::byte> chunk(bslz4::most_bytes(frame(0).size()));
  std::size_t bytes = 0;
  for (std::uint64_t id = 0; id < kKnownFrames; ++id)
    bytes += bslz4::compress(frame(id), element_bytes_, chunk);
  return static_cast<double>(frames_.size()) / static_cast<double>(bytes);
}

}  // namespace headrace::bench
