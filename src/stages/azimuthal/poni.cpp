#include "stages/azimuthal/poni.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "stages/keyed_lines.hpp"

namespace headrace {
namespace {

constexpr double kNewestPoniVersion = 3;
constexpr std::size_t kLongestDetectorConfig = 4096;

class PoniKeys {
 public:
  explicit PoniKeys(const std::vector<KeyedLine>& lines) {
    // Old files have one calibration after another, and the last counts.
    for (const KeyedLine& line : lines) values_[lower_case(line.key)] = line.value;
  }

  /// Empty if the key is absent.
  [[nodiscard]] std::string text(const std::string& key) const {
    const auto found = values_.find(key);
    return found == values_.end() || found->second == "None" ? "" : found->second;
  }
  [[nodiscard]] std::optional<double> find(const std::string& key) const {
    return text(key).empty() ? std::nullopt : std::optional(number_of({key, text(key)}));
  }
  [[nodiscard]] double number(const std::string& key) const {
    const std::optional<double> found = find(key);
    if (!found) reject("`{}` is missing; give a .poni file as pyFAI writes it", key);
    return *found;
  }

 private:
  std::map<std::string, std::string> values_;
};

[[noreturn]] void refuse_distortion() {
  reject("the detector has a distortion spline or a file of its own, which is not supported");
}

void read_detector_config(const std::string& text, DetectorModel& detector) try {
  if (text.size() > kLongestDetectorConfig)
    reject("`Detector_config` may have {} bytes", kLongestDetectorConfig);
  const auto config = nlohmann::json::parse(text).get<std::map<std::string, nlohmann::json>>();
  for (const auto& [key, value] : config) {
    if (value.is_null()) continue;
    const std::string name = lower_case(key);
    if (name == "splinefile" || name == "filename" || name.ends_with("_offset_file"))
      refuse_distortion();
    if (name == "pixel1" || name == "pixel2") detector.pixel.at(name == "pixel1" ? 0 : 1) = value;
    if (name == "max_shape") detector.shape = value.get<DetectorModel::Shape>();
    if (name == "module_size") detector.module = value.get<DetectorModel::Shape>();
    if (name == "orientation") {
      const double orientation = value;
      detector.reversed = {orientation == 1 || orientation == 2,
                           orientation == 1 || orientation == 4};
    }
  }
} catch (const nlohmann::json::exception& error) {
  reject("`Detector_config` is not as pyFAI writes it: {:.200}", error.what());
}

DetectorModel read_detector(const PoniKeys& keys) {
  DetectorModel detector = DetectorModel::named(keys.text("detector"));
  if (!keys.text("splinefile").empty()) refuse_distortion();
  detector.pixel = {keys.find("pixelsize1").value_or(detector.pixel[0]),
                    keys.find("pixelsize2").value_or(detector.pixel[1])};
  if (const std::string config = keys.text("detector_config"); !config.empty())
    read_detector_config(config, detector);
  for (const double size : detector.pixel) {
    if (size < 1e-9 || size > 1)
      reject("the detector needs `pixel1` and `pixel2`, its pixel's sizes in metres");
  }
  return detector;
}

}  // namespace

Poni read_poni(const std::filesystem::path& path) {
  const PoniKeys keys(read_keyed_lines(path, ':', '#'));
  try {
    if (keys.find("poni_version").value_or(1) > kNewestPoniVersion)
      reject("versions up to {} can be read", kNewestPoniVersion);
    if (lower_case(keys.text("parallax")) == "true")
      reject("the correction of parallax is not supported; calibrate without it");
    Poni poni{.distance = keys.number("distance"),
              .normal_incidence = {keys.number("poni1"), keys.number("poni2")},
              .rotations = {keys.number("rot1"), keys.number("rot2"), keys.number("rot3")},
              .wavelength = keys.find("wavelength")};
    if (poni.distance < 1e-9 || poni.distance > 1e6 || std::abs(poni.normal_incidence[0]) > 1e6 ||
        std::abs(poni.normal_incidence[1]) > 1e6)
      reject("`distance` must be above 0, and it, `poni1` and `poni2` are in metres");
    if (const double length = poni.wavelength.value_or(1e-10); length < 1e-15 || length > 1e-3)
      reject("`wavelength` is in metres, as in 1e-10");
    poni.detector = read_detector(keys);
    return poni;
  } catch (const InputError& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace headrace
