#include "stages/pixel/calibration.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/units.hpp"
#include "stages/pixel/high_gain.hpp"
#include "stages/pixel/pixel_constants.hpp"

namespace headrace {
namespace {

// This is well within float32's range, so the reciprocal of a constant is too.
constexpr double kMaxConstant = 1e30;

}  // namespace

CalibrationFiles::CalibrationFiles(const StageRequest& request,
                                   std::initializer_list<const char*> keys)
    : request_(request), keys_(keys) {
  for (const char* key : keys_) {
    const Setting* found = request.setting.find(key);
    if (found == nullptr) continue;
    for (const Setting* file : files_in(*found))
      versions_.emplace_back(file, version_of_file(*file, request.context.folder));
  }
}

void CalibrationFiles::check_unchanged() const {
  for (const auto& [file, version] : versions_) {
    if (version_of_file(*file, request_.context.folder) != version)
      file->refuse("the file changed while it was read; try again once it is written");
  }
}

nlohmann::json CalibrationFiles::describe() const {
  nlohmann::json files = nlohmann::json::object();
  for (const char* key : keys_) {
    const Setting* found = request_.setting.find(key);
    if (found == nullptr) continue;
    files[key] = summary_of(*found);
    const auto add = [&](const char* about, const std::vector<std::string>& texts) {
      if (texts.size() == 1) files[about][key] = texts.front();
      if (texts.size() > 1) files[about][key] = texts;
    };
    std::vector<std::string> hashes;
    for (const Setting* file : files_in(*found))
      hashes.push_back(hash_of_file(*file, request_.context.folder));
    add("sha256", hashes);
    add("datasets", datasets_of(*found));
  }
  return files;
}

void calibrate(const StageRequest& request, Stage& stage, Calibration::Kind kind,
               const std::vector<double>& subtract, const std::vector<double>& divide,
               const std::string& lack_warning) {
  const std::size_t pixels = request.input.elements();
  std::vector<double> mask(pixels);
  if (const Setting* masked = request.setting.find("mask"))
    mask = read_pixel_constants(request, *masked, 1, {"/pixel_mask", DType::uint8});
  std::vector<float> first(subtract.size(), kNan);
  std::vector<float> second(divide.size(), 1);
  const std::size_t usual = std::min(first.size(), Calibration::kGains * pixels);
  std::size_t usable = 0;
  std::size_t unusable = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (mask[i % pixels] != 0) continue;
    const double size = std::abs(divide[i]);
    if (std::abs(subtract[i]) <= kMaxConstant && size <= kMaxConstant && size >= 1 / kMaxConstant) {
      first[i] = static_cast<float>(subtract[i]);
      second[i] = static_cast<float>(divide[i]);
      usable += i < usual ? 1 : 0;
    } else if (i < usual) {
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
  // A later mask must not change the type of the frames.
  stage.output.marks |= usable < usual || request.context.changeable;
  PixelWork& work = start_pixel_work(stage);
  work.map.calibration.kind = kind;
  if (first.size() > usual) {
    const auto end = static_cast<std::ptrdiff_t>(usual);
    work.high_gain = std::make_shared<const HighGain>(HighGain{
        {first.begin() + end, first.end()}, {second.begin() + end, second.end()}, lack_warning});
    first.resize(usual);
    second.resize(usual);
  }
  work.subtract = std::make_shared<const std::vector<float>>(std::move(first));
  work.divide = std::make_shared<const std::vector<float>>(std::move(second));
}

}  // namespace headrace
