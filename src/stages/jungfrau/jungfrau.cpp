// The `jungfrau` stage: turns that detector's raw words into energies or photon counts.
#include <fmt/ranges.h>

#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/pixel/calibration.hpp"
#include "stages/pixel/pixel_constants.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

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

/// Reads a plane for each gain stage and, where packets say which mode they are in, one for high
/// gain. If some pixel lacks that one, the setting's key is added to `lacking`.
std::vector<double> read_planes(const StageRequest& request, const Setting& setting,
                                std::vector<std::string>& lacking) {
  const std::size_t pixels = request.input.elements();
  std::vector<double> planes =
      read_pixel_constants(request, setting, Calibration::kGains, {"/gains"}, 1);
  const Setting* fallback = request.setting.find("high_gain");
  const bool takes_first = fallback != nullptr && fallback->choice({"invalid", "first_plane"}) == 1;
  bool lacks = false;
  for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
    double& high = planes[Calibration::kGains * pixels + pixel];
    if (takes_first && std::isnan(high)) high = planes[pixel];
    lacks |= std::isnan(high) && !std::isnan(planes[pixel]);
  }
  if (!request.context.flags_high_gain) planes.resize(Calibration::kGains * pixels);
  if (lacks) lacking.push_back(setting.key());
  return planes;
}

std::string warning_for(const Setting& stage, const std::vector<std::string>& lacking) {
  if (lacking.empty()) return {};
  return fmt::format(
      "{}: the detector is in high gain, but the fourth plane of `{}`, which is for that mode, is "
      "lacking. Pixels in the first gain stage are invalid where it is. Add that plane, or write "
      "`high_gain: first_plane` if the first plane is for high gain",
      stage.location(), fmt::join(lacking, "` and `"));
}

Stage make_jungfrau(const StageRequest& request) {
  const Setting& setting = request.setting;
  if (request.input.dtype != DType::uint16) request.refuse_input("the detector's raw uint16");
  const Setting& pedestals = setting.require("pedestal", "pedestal.h5");
  const Setting& gains = setting.require("gain", "gains.h5");
  const CalibrationFiles files(request, {"pedestal", "gain", "mask"});
  std::vector<std::string> lacking;
  const std::vector<double> pedestal = read_planes(request, pedestals, lacking);
  std::vector<double> gain = read_planes(request, gains, lacking);

  nlohmann::json parameters = files.describe();
  if (const Setting* high_gain = setting.find("high_gain"))
    parameters["high_gain"] = high_gain->text();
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
  calibrate(request, stage, Calibration::Kind::jungfrau, pedestal, gain,
            warning_for(setting, lacking));
  files.check_unchanged();
  if (stage.pixels && is_integer(output.dtype))
    stage.pixels->map.add({Operation::Kind::at_least, 0});
  return stage;
}

}  // namespace

StageType stage_types::jungfrau() {
  return {{"pedestal", "gain", "mask", "energy", "dtype", "high_gain"},
          make_jungfrau,
          {"pedestal", "gain", "mask", "energy", "high_gain"}};
}

}  // namespace headrace
