#include "stages/azimuthal/detector_model.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace headrace {

DetectorModel DetectorModel::named(const std::string& name) {
  std::string key = lower_case(name);
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '-'; });
  const bool is_cdte = key.find("cdte") != std::string::npos;
  const auto modules = [&](double pixel, Shape module, Shape gap, std::uint32_t seam = 0) {
    return DetectorModel{{pixel, pixel}, module, gap, is_cdte ? seam : 0, 0, true};
  };
  // "Pilatus4M" and "Eiger2M" would be of the first generation.
  const auto is_generation = [&](std::string_view family) {
    return key.starts_with(family) && key.substr(family.size()) != "m";
  };
  if (is_generation("eiger2")) return modules(75e-6, {512, 1028}, {38, 12}, 2);
  if (key.starts_with("eiger")) return modules(75e-6, {514, 1030}, {37, 10});
  if (is_generation("pilatus4")) return modules(150e-6, {255, 513}, {20, 7}, 1);
  if (key.starts_with("pilatus")) return modules(172e-6, {195, 487}, {17, 7}, 3);
  if (key.starts_with("maxipix")) return {{55e-6, 55e-6}, {256, 256}, {4, 4}};
  if (key == "jungfrau1m" || key == "jungfrau4m") return modules(75e-6, {514, 1030}, {36, 8});
  if (key == "jungfrau" || key == "jungfrau500k")
    return {.pixel = {75e-6, 75e-6}, .chip = 256, .shape = Shape{512, 1024}};
  constexpr std::array<std::string_view, 13> kPlain{
      "adsc",   "apex",   "basler",    "dexela",    "fairchild", "frelon", "hf_",
      "perkin", "pixium", "rayonixlx", "rayonixmx", "titan",     "mythen"};
  if (key.empty() || key == "detector" ||
      std::ranges::any_of(kPlain, [&](std::string_view start) { return key.starts_with(start); }))
    return {};
  reject(
      "the pixels and the mask of the detector '{:.64}' are not known. If it is flat, with pixels "
      "of "
      "one size, write `Detector: Detector` in the file, and give the stage a `mask`",
      name);
}

void DetectorModel::check_shape(Shape image) const {
  if (shape && *shape != image) {
    reject(
        "it is for images of [{}, {}], but those here are [{}, {}]; calibrate on what this stage "
        "gets",
        (*shape)[0], (*shape)[1], image[0], image[1]);
  }
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::uint64_t pitch = std::uint64_t{module.at(axis)} + gap.at(axis);
    // The smallest detectors of a family have a part of one module.
    if (gap.at(axis) == 0 || image.at(axis) <= module.at(axis)) continue;
    if ((image.at(axis) + gap.at(axis)) % pitch == 0) continue;
    reject(
        "its detector has modules of [{}, {}] with gaps of [{}, {}], which do not make images of "
        "[{}, {}]; put a `remap` before this stage",
        module[0], module[1], gap[0], gap[1], image[0], image[1]);
  }
}

bool DetectorModel::is_gap(std::size_t axis, std::uint32_t index) const {
  if (gap.at(axis) == 0) return false;
  const std::uint64_t length = module.at(axis);
  const std::uint64_t within = index % (length + gap.at(axis));
  const bool in_seam = 2 * within + seam >= length && 2 * within < length + seam;
  return within >= length || (axis == 1 && in_seam);
}

std::vector<double> DetectorModel::edges(std::size_t axis, std::uint32_t pixels) const {
  std::vector<double> all{0};
  std::uint64_t widths = 0;
  for (std::uint32_t index = 0; index < pixels; ++index) {
    const bool wide = chip != 0 && index > 0 && index + 1 < pixels && (index + 1) % chip <= 1;
    widths += wide ? 2 : 1;
    all.push_back(static_cast<double>(widths) * pixel.at(axis));
  }
  if (reversed.at(axis)) std::ranges::reverse(all);
  return all;
}

}  // namespace headrace
