#include "tools/bench/cpu_cases.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <numbers>
#include <span>

namespace headrace::bench {
namespace {

constexpr std::size_t kSpectrumSize = 1024;
constexpr std::size_t kSegmentsPerFrame = 32;

template <typename T>
std::span<const T> elements_of(const Signal& signal) {
  return {reinterpret_cast<const T*>(signal.data()), signal.size() / sizeof(T)};
}

template <typename T>
std::vector<std::byte> bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<std::byte> expect_scaled(const Signal& signal) {
  std::vector<std::uint16_t> scaled;
  for (const std::uint16_t value : elements_of<std::uint16_t>(signal))
    scaled.push_back(
        static_cast<std::uint16_t>(std::clamp(std::rint(1.25 * value - 32), 0., 65535.)));
  return bytes_of(scaled);
}

std::vector<std::byte> expect_energies(const Signal& signal) {
  constexpr std::array kPedestals{3000.F, 15000.F, 0.F, 14000.F};
  constexpr std::array kGains{41.F, -1.439F, 0.F, -0.1145F};
  std::vector<float> energies;
  for (const unsigned word : elements_of<std::uint16_t>(signal)) {
    const unsigned gain = word >> 14U;
    const bool invalid = gain == 2 || word == 0xffff || word == 0x4000;
    energies.push_back(invalid ? std::numeric_limits<float>::quiet_NaN()
                               : (static_cast<float>(word & 0x3fffU) - kPedestals.at(gain)) /
                                     kGains.at(gain));
  }
  return bytes_of(energies);
}

/// The discrete Fourier transform in double precision, by halving.
std::vector<std::complex<double>> plain_transform(std::vector<std::complex<double>> samples) {
  const std::size_t half = samples.size() / 2;
  if (half == 0) return samples;
  std::array<std::vector<std::complex<double>>, 2> parts;
  for (std::size_t i = 0; i < samples.size(); ++i) parts.at(i % 2).push_back(samples[i]);
  for (auto& part : parts) part = plain_transform(std::move(part));
  for (std::size_t bin = 0; bin < half; ++bin) {
    const double angle = -std::numbers::pi * static_cast<double>(bin) / static_cast<double>(half);
    const std::complex<double> turned = parts[1][bin] * std::polar(1.0, angle);
    samples[bin] = parts[0][bin] + turned;
    samples[bin + half] = parts[0][bin] - turned;
  }
  return samples;
}

std::vector<std::byte> expect_spectra(const Signal& signal) {
  std::span<const std::int16_t> rest = elements_of<std::int16_t>(signal);
  std::vector<float> spectra(CpuCase::kPeriod * kSpectrumSize);
  for (std::size_t segment = 0; !rest.empty(); ++segment, rest = rest.subspan(2 * kSpectrumSize)) {
    std::vector<std::complex<double>> samples;
    for (std::size_t i = 0; i < kSpectrumSize; ++i) {
      const double hann =
          0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / kSpectrumSize);
      samples.emplace_back(hann * rest[2 * i], hann * rest[2 * i + 1]);
    }
    samples = plain_transform(std::move(samples));
    for (std::size_t bin = 0; bin < kSpectrumSize; ++bin) {
      spectra[segment / kSegmentsPerFrame * kSpectrumSize +
              (bin + kSpectrumSize / 2) % kSpectrumSize] +=
          static_cast<float>(std::norm(samples[bin]) / kSegmentsPerFrame);
    }
  }
  return bytes_of(spectra);
}

}  // namespace

std::string CpuCase::pipeline() const {
  return fmt::format(
      "source: {{type: generator}}\n"
      "frame: {{shape: [{}], dtype: {}}}\n"
      "layout: {{preset: {}}}\n"
      "compute: {{device: cpu}}\n"
      "stages: [{}]\n"
      "output: {{listen: '127.0.0.1:0', wait_for: 1}}\n"
      "test_pattern: {{signal: {{type: spots, background: {}, noise: {}, every: {}, height: "
      "0}}}}\n",
      fmt::join(frame.shape, ", "), name_of(frame.dtype), preset, stage, background, noise,
      kPeriod);
}

std::vector<std::byte> CpuCase::expected_frames() const {
  return expect(make_spots(frame, {background, noise, kPeriod}));
}

bool CpuCase::matches(const std::byte* found, const std::byte* expected, std::size_t bytes) const {
  if (!spectra) return std::memcmp(found, expected, bytes) == 0;
  const std::span powers(reinterpret_cast<const float*>(expected), bytes / sizeof(float));
  return std::equal(powers.begin(), powers.end(), reinterpret_cast<const float*>(found),
                    [](float a, float b) { return std::abs(a - b) <= 1e-4F * a; });
}

std::vector<CpuCase> cpu_cases() {
  const ArrayType module{DType::uint16, {512, 1024}};
  const std::string jungfrau =
      "{type: jungfrau, pedestal: [3000, 15000, 14000], gain: [41, -1.439, -0.1145]}";
  // The words are random, so most pixels have switched their gain. That is the slowest case.
  return {
      {"scale_offset", module, "sls", "{type: scale_offset, scale: 1.25, offset: -32}", 32767.5,
       32767.5, expect_scaled},
      {"jungfrau", module, "sls", jungfrau, 32767.5, 32767.5, expect_energies},
      {"spectrum",
       {DType::int16, {kSegmentsPerFrame * kSpectrumSize, 2}},
       "dqri",
       fmt::format("{{type: spectrum, size: {}}}", kSpectrumSize),
       0,
       2000,
       expect_spectra,
       true},
  };
}

}  // namespace headrace::bench
