#include "tools/bench/stage_cases.hpp"

#include <fmt/format.h>

#include <array>

namespace headrace::bench {
namespace {

constexpr const char* kPoni =
    "PixelSize1: 75e-6\nPixelSize2: 75e-6\nDistance: 0.1\nPoni1: 0.07\nPoni2: 0.04\n"
    "Rot1: 0.05\nRot2: -0.02\nRot3: 0\nWavelength: 1e-10\n";

/// Where a Jungfrau module begins, and by how many quarters it is turned.
struct ModulePlace {
  int x;
  int y;
  std::size_t turns;
};

// The rows of both images are not whole cache lines, as in most real geometries.
constexpr std::array<ModulePlace, 4> kQuadrants{
    {{9, 17, 0}, {-1030, 21, 0}, {-5, -18, 2}, {1036, -15, 2}}};
constexpr std::array<ModulePlace, 4> kPinwheel{
    {{-251, 263, 0}, {-263, -251, 1}, {251, -263, 2}, {263, 251, 3}}};

std::string geometry_of(const std::array<ModulePlace, 4>& modules) {
  constexpr std::array kAxes{"x", "y", "-x", "-y"};
  std::string text = "min_fs = 0\nmax_fs = 1023\n";
  for (std::size_t i = 0; i < modules.size(); ++i) {
    const auto [x, y, turns] = modules.at(i);
    text += fmt::format(
        "{0}/min_ss = {1}\n{0}/max_ss = {2}\n{0}/fs = {3}\n{0}/ss = {4}\n{0}/corner_x = {5}\n"
        "{0}/corner_y = {6}\n",
        i, 512 * i, 512 * i + 511, kAxes.at(turns), kAxes.at((turns + 1) % 4), x, y);
  }
  return text;
}

}  // namespace

std::vector<StageCase> stage_cases() {
  using enum DType;
  const std::vector<std::uint64_t> image{2048, 1024};
  const Spots bytes{128, 127, 2};
  // One pixel in a thousand is hit, and for Jungfrau has switched its gain.
  const Spots counts{3000, 50, 2, 2000, 0x4000};
  const std::string jungfrau =
      "{type: jungfrau, pedestal: [3000, 1000, 1000], gain: [41, -1.439, -0.1145]";
  const std::string flat = "{type: flat_field, dark: 2999.5, flat: 0.9}";
  const std::string half = "{type: convert, dtype: float16}";
  const std::string unpack = "{type: convert, dtype: int16, packing: big, from: ";
  const std::string normalize = "{type: normalize, mean: [0.485, 0.456, 0.406], std: 0.225";
  const std::string scale = "{type: scale_offset, scale: 1.25, offset: -32}";
  const std::string transpose = "{type: transpose}";
  const std::string remap = "{type: remap, geometry: detector}";
  const std::string integrate = "{type: integrate, frames: 10";
  return {
      {"scale_offset uint16", {uint16, image}, scale, counts},
      {"scale_offset float32", {float32, image}, scale, counts},
      {"convert uint8 to float16", {uint8, image}, half, bytes},
      {"convert uint16 to uint8", {uint16, image}, "{type: convert, dtype: uint8}", bytes},
      {"convert uint16 to float32", {uint16, image}, "{type: convert, dtype: float32}", counts},
      {"convert int32 to int16", {int32, image}, "{type: convert, dtype: int16}", counts},
      {"convert float32 to bfloat16", {float32, image}, "{type: convert, dtype: bfloat16}", counts},
      {"convert int4 to int16", {uint8, {2048, 512}}, unpack + "int4}", bytes},
      {"convert int10 to int16", {uint8, {2048, 1280}}, unpack + "int10}", bytes},
      {"convert int12 to int16", {uint8, {2048, 1536}}, unpack + "int12}", bytes},
      {"flat_field uint16", {uint16, image}, flat, counts},
      {"jungfrau keV", {uint16, image}, jungfrau + "}", counts},
      {"jungfrau photons", {uint16, image}, jungfrau + ", energy: 12.4keV}", counts},
      {"crop uint16", {uint16, image}, "{type: crop, start: [8, 11], shape: [2000, 1000]}", counts},
      {"transpose uint8", {uint8, image}, transpose, bytes},
      {"transpose uint16", {uint16, image}, transpose, counts},
      {"transpose, odd sizes, float32", {float32, {2046, 1023}}, transpose, counts},
      {"transpose, odd sizes, uint8", {uint8, {2044, 1023}}, transpose, bytes},
      {"transpose of pairs, int8",
       {int8, {1024, 1024, 2}},
       "{type: transpose, axes: [1, 0, 2]}",
       {0, 100, 2}},
      {"flip rows, uint16", {uint16, image}, "{type: flip, axis: 0}", counts},
      {"flip pairs, int16", {int16, {1U << 20U, 2}}, "{type: flip, axis: 1}", counts},
      {"remap, half turns, uint16", {uint16, image}, remap, counts, geometry_of(kQuadrants)},
      {"remap, half turns, float32", {float32, image}, remap, counts, geometry_of(kQuadrants)},
      {"remap, quarter turns, uint16", {uint16, image}, remap, counts, geometry_of(kPinwheel)},
      {"remap, quarter turns, float32", {float32, image}, remap, counts, geometry_of(kPinwheel)},
      {"integrate uint8", {uint8, image}, integrate + "}", bytes},
      {"integrate uint16", {uint16, image}, integrate + "}", counts},
      {"integrate float32, mean", {float32, image}, integrate + ", mean: true}", counts},
      {"azimuthal 1000, uint16",
       {uint16, image},
       "{type: azimuthal, poni: detector, bins: 1000}",
       counts,
       kPoni},
      {"bin 2 x 2 uint16", {uint16, image}, "{type: bin, size: [2, 2]}", counts},
      {"bin 3 x 3 float32", {float32, {2046, 1023}}, "{type: bin, size: [3, 3]}", counts},
      {"normalize to float32", {uint8, {1080, 1920, 3}}, normalize + "}", bytes},
      {"normalize to float16", {uint8, {1080, 1920, 3}}, normalize + ", dtype: float16}", bytes},
      {"veto float32", {float32, image}, "{type: veto, threshold: 4000}", counts},
      {"sparsify float32", {float32, image}, "{type: sparsify, threshold: 4000}", counts},
      {"spectrum 1024, complex int16",
       {int16, {1U << 20U, 2}},
       "{type: spectrum, size: 1024}",
       counts},
      {"pfb 4096 x 16, real int16",
       {int16, {1U << 21U}},
       "{type: pfb, channels: 4096, taps: 16}",
       {0, 500, 2}},
      {"flat_field, convert", {uint16, image}, flat + "," + half, counts},
      {"jungfrau, scale_offset, convert",
       {uint16, image},
       jungfrau + "}," + scale + "," + half,
       counts},
  };
}

}  // namespace headrace::bench
