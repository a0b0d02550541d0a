// `flat_field` and `jungfrau`.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/pixel/pixel_constants.hpp"

namespace headrace {
namespace {

constexpr std::size_t kGains = 3;
// Well within float32, so that reciprocals are too.
constexpr double kHighest = 1e30;

nlohmann::json files_of(const Setting& setting, std::initializer_list<const char*> keys) {
  nlohmann::json files = nlohmann::json::object();
  for (const char* key : keys) {
    if (const Setting* found = setting.find(key)) files[key] = summary_of(*found);
  }
  return files;
}

/// Pixels that are masked, or whose constants could only give infinities, become NaN.
void calibrate(const StageRequest& request, Stage& stage, Calibration::Kind kind,
               const std::vector<double>& subtract, const std::vector<double>& divide) {
  const std::size_t pixels = request.input.elements();
  std::vector<double> mask(pixels);
  if (const Setting* masked = request.setting.find("mask"))
    mask = read_pixel_constants(request, *masked, 1, {"/pixel_mask", DType::uint8});
  std::vector<float> first(subtract.size(), kNan);
  std::vector<float> second(divide.size(), 1);
  std::size_t usable = 0;
  std::size_t unusable = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (mask[i % pixels] != 0) continue;
    const double size = std::abs(divide[i]);
    if (std::abs(subtract[i]) <= kHighest && size <= kHighest && size >= 1 / kHighest) {
      first[i] = static_cast<float>(subtract[i]);
      second[i] = static_cast<float>(divide[i]);
      ++usable;
    } else {
      ++unusable;
    }
  }
  if (usable == 0) {
    request.setting.refuse(
        "no pixel would be valid: each is masked (by nonzero), or has a divisor of 0 or a constant "
        "that is not finite");
  }
  if (unusable > 0) {
    log::warn("{}: {} constant(s) are not finite or divide by 0, so those pixels are invalid",
              request.setting.location(), format_count(unusable));
  }
  stage.output.marks |= usable < first.size();
  PixelWork& work = start_pixel_work(stage);
  work.map.calibration.kind = kind;
  work.subtract = std::make_shared<const std::vector<float>>(std::move(first));
  work.divide = std::make_shared<const std::vector<float>>(std::move(second));
}

double parse_kev(std::string_view written) {
  std::string text = lower_case(written);
  std::erase(text, ' ');
  const bool in_kev = text.ends_with("kev");
  const bool in_ev = !in_kev && text.ends_with("ev");
  text.resize(text.size() - (in_kev ? 3 : in_ev ? 2 : 0));
  if (!text.empty() && std::isalpha(static_cast<unsigned char>(text.back())) != 0)
    reject("give it in keV or eV, as 12.4keV");
  const double kev = parse_number(text) / (in_ev ? 1000 : 1);
  if (kev < 0.1 || kev > 1000) reject("{:g} keV is not from 0.1 to 1000; write it as 12.4keV", kev);
  return kev;
}

}  // namespace

Stage read_flat_field(const StageRequest& request) {
  const Setting& setting = request.setting;
  setting.allow({"type", "dark", "flat", "mask"});
  request.need_real();
  if (setting.entries().size() == 1) setting.refuse("give `dark`, `flat` or `mask`");
  const auto constants = [&](const char* key, double otherwise) {
    const Setting* found = setting.find(key);
    return found != nullptr ? read_pixel_constants(request, *found, 1, {std::string("/") + key})
                            : std::vector(request.input.elements(), otherwise);
  };
  const std::vector<double> dark = constants("dark", 0);
  const std::vector<double> flat = constants("flat", 1);
  Stage stage = request.begin(files_of(setting, {"dark", "flat", "mask"}));
  stage.output.dtype = DType::float32;
  calibrate(request, stage, Calibration::Kind::flat_field, dark, flat);
  return stage;
}

Stage read_jungfrau(const StageRequest& request) {
  const Setting& setting = request.setting;
  setting.allow({"type", "pedestal", "gain", "mask", "energy", "dtype"});
  if (request.input.dtype != DType::uint16) request.refuse_input("the detector's raw uint16");
  const Setting& pedestals = setting.require("pedestal", "pedestal.h5");
  const Setting& gains = setting.require("gain", "gains.h5");
  const std::vector<double> pedestal = read_pixel_constants(request, pedestals, kGains, {"/gains"});
  std::vector<double> gain = read_pixel_constants(request, gains, kGains, {"/gains"});

  nlohmann::json parameters = files_of(setting, {"pedestal", "gain", "mask"});
  FrameType output{DType::float32, request.input.shape, true};
  if (const Setting* energy = setting.find("energy")) {
    const double kev = energy->as(parse_kev);
    parameters["energy"] = kev;
    for (double& per_kev : gain) per_kev *= kev;
    output.dtype = DType::int32;
    if (const Setting* dtype = setting.find("dtype")) {
      output.dtype = dtype->as(parse_dtype);
      if (!is_integer(output.dtype)) dtype->refuse("photon counts need an integer type");
    }
  } else {
    setting.forbid({"dtype"},
                   "it is for photon counts, which need `energy`; or add a convert stage");
  }
  Stage stage = request.begin(parameters);
  stage.output = output;
  calibrate(request, stage, Calibration::Kind::jungfrau, pedestal, gain);
  if (stage.pixels && is_integer(output.dtype))
    stage.pixels->map.add({Operation::Kind::at_least, 0});
  return stage;
}

}  // namespace headrace
