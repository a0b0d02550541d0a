// The `jungfrau` stage: turns that detector's raw words into energies or photon counts.
#include <cctype>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/pixel/calibration.hpp"
#include "stages/pixel/pixel_constants.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

constexpr std::size_t kGains = 3;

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

Stage make_jungfrau(const StageRequest& request) {
  const Setting& setting = request.setting;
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

}  // namespace

StageType stage_types::jungfrau() {
  return {{"pedestal", "gain", "mask", "energy", "dtype"}, make_jungfrau};
}

}  // namespace headrace
