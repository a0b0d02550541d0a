// The `flat_field` stage: (x - dark) / flat, with constants for each pixel.
#include <nlohmann/json.hpp>

#include "stages/pixel/calibration.hpp"
#include "stages/pixel/pixel_constants.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Stage make_flat_field(const StageRequest& request) {
  const Setting& setting = request.setting;
  request.need_real();
  if (setting.entries().size() == 1) setting.refuse("give `dark`, `flat` or `mask`");
  const CalibrationFiles files(request, {"dark", "flat", "mask"});
  const auto constants = [&](const char* key, double otherwise) {
    const Setting* found = setting.find(key);
    return found != nullptr ? read_pixel_constants(request, *found, 1, {std::string("/") + key})
                            : std::vector(request.input.elements(), otherwise);
  };
  const std::vector<double> dark = constants("dark", 0);
  const std::vector<double> flat = constants("flat", 1);
  Stage stage = request.begin(files.describe());
  stage.output.dtype = DType::float32;
  calibrate(request, stage, Calibration::Kind::flat_field, dark, flat);
  files.check_unchanged();
  return stage;
}

}  // namespace

StageType stage_types::flat_field() {
  return {{"dark", "flat", "mask"}, make_flat_field, {"dark", "flat", "mask"}};
}

}  // namespace headrace
