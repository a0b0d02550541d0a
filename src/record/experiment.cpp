#include "record/experiment.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <utility>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "core/json_text.hpp"
#include "record/detector_start.hpp"
#include "record/kept_by_stage.hpp"

namespace headrace {
namespace {

using Keys = std::initializer_list<const char*>;
/// Each unit with its size. A plain number is in the first.
using Units = std::vector<std::pair<std::string_view, double>>;

/// Planck's constant times the speed of light, in eV Å.
constexpr double kEnergyTimesWavelength = 12398.419843320026;
constexpr double kJungfrauPixel = 75e-6;

double quantity_of(const nlohmann::json& value, std::string_view key, const Units& units) {
  if (value.is_number()) return value.get<double>();
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string_view unit(end, text.data() + text.size());
  while (unit.starts_with(' ')) unit.remove_prefix(1);
  std::string names;
  for (const auto& [name, size] : units) {
    if (error == std::errc() && std::isfinite(number * size) && (unit == name || unit.empty()))
      return number * size;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  reject("the metadata's `{}` is {:.60}, but NXmx needs a number in {}, or one with a unit ({})",
         key, json_text(value), units.front().first, names);
}

/// Moves a detector's own settings out of its start message, under the keys of docs/nexus.md.
nlohmann::json take_detector_settings(nlohmann::json& start, const StreamInfo& stream) {
  nlohmann::json settings = nlohmann::json::object();
  if (!is_detector_start(start)) return settings;
  const auto number_at = [&](const char* path) {
    const nlohmann::json::json_pointer place(path);
    const bool found = start.contains(place) && start[place].is_number();
    return found ? std::optional(start[place].get<double>()) : std::nullopt;
  };
  // Senders differ in the sign of the distance. It holds even where stages have moved the pixels.
  if (const double z = number_at("/detector_translation/2").value_or(0); z != 0)
    settings["distance"] = std::abs(z);
  if (const auto angle = number_at("/goniometer/omega/start")) settings["omega_start"] = *angle;
  if (const auto step = number_at("/goniometer/omega/increment"))
    settings["omega_increment"] = *step;
  drop_stale_fields(start, {stream.dtype, stream.shape}, stream.stages);
  for (const std::string_view key :
       {"beam_center_x", "beam_center_y", "count_time", "detector_description",
        "detector_serial_number", "frame_time", "incident_energy", "incident_wavelength",
        "pixel_size_x", "pixel_size_y", "saturation_value", "sensor_material",
        "sensor_thickness"}) {
    const auto found = start.find(key);
    if (found == start.end()) continue;
    // A setting that nobody has made is 0, which must not cost the file its other values.
    if (key.starts_with("beam_center") || !found->is_number() || *found > 0) settings[key] = *found;
    start.erase(found);
  }
  return settings;
}

class MetadataKeys {
 public:
  MetadataKeys(const Experiment::Metadata& metadata, const StreamInfo& stream) {
    nlohmann::json event = nlohmann::json::parse(metadata.of_event);
    nlohmann::json detector = take_detector_settings(event, stream);
    layers_ = {nlohmann::json::parse(metadata.of_file), std::move(event),
               nlohmann::json::parse(metadata.of_relay), std::move(detector)};
  }

  /// Of the keys that name one thing, returns the one that counts, and its value or null.
  [[nodiscard]] std::pair<std::string_view, const nlohmann::json*> find(Keys keys) const {
    std::vector<std::string_view> unset;
    for (const nlohmann::json& layer : layers_) {
      for (const char* key : keys) {
        const auto found = layer.find(key);
        if (found == layer.end() || std::ranges::count(unset, key) > 0) continue;
        if (!found->is_null()) return {key, &*found};
        unset.emplace_back(key);
      }
    }
    return {};
  }

  [[nodiscard]] std::optional<double> number(Keys keys, const Units& units,
                                             std::size_t axis = 0) const {
    const auto [key, value] = find(keys);
    if (value == nullptr) return std::nullopt;
    if ((key == "beam_center" || key == "pixel_size") && value->is_array() && value->size() == 2)
      return quantity_of(value->at(axis), key, units);
    if (key == "beam_center") reject("the metadata's `beam_center` must be [x, y], in pixels");
    return quantity_of(*value, key, units);
  }

  [[nodiscard]] std::optional<double> positive(Keys keys, const Units& units,
                                               std::size_t axis = 0) const {
    const std::optional<double> value = number(keys, units, axis);
    if (value && *value <= 0)
      reject("the metadata's `{}` must be more than 0; correct it or leave it out",
             find(keys).first);
    return value;
  }

  /// An object stands for its `name`.
  [[nodiscard]] std::string text(Keys keys) const {
    const nlohmann::json* value = find(keys).second;
    if (value != nullptr && value->is_object() && value->contains("name"))
      value = &value->at("name");
    if (value != nullptr && value->is_string()) return *value;
    return value != nullptr && value->is_number() ? json_text(*value) : "";
  }

 private:
  /// The first counts most.
  std::array<nlohmann::json, 4> layers_;
};

std::optional<double> wavelength_in(const MetadataKeys& keys) {
  const std::optional<double> energy =
      keys.positive({"incident_energy"}, {{"eV", 1}, {"keV", 1e3}});
  if (energy && keys.find({"wavelength", "incident_wavelength", "incident_energy"}).first ==
                    "incident_energy")
    return kEnergyTimesWavelength / *energy;
  return keys.positive({"wavelength", "incident_wavelength"},
                       {{"angstrom", 1}, {"A", 1}, {"Å", 1}, {"nm", 10}});
}

std::optional<Experiment::Rotation> rotation_in(const MetadataKeys& keys) {
  const Units angle{{"deg", 1}};
  const std::optional<double> start = keys.number({"omega_start"}, angle);
  const std::optional<double> increment = keys.number({"omega_increment"}, angle);
  const nlohmann::json* const axis = keys.find({"rotation_axis"}).second;
  std::array<double, 3> unit{};
  if (axis != nullptr) {
    const auto is_number = [](const nlohmann::json& item) { return item.is_number(); };
    if (axis->is_array() && axis->size() == 3 && std::all_of(axis->begin(), axis->end(), is_number))
      axis->get_to(unit);
    const double length = std::hypot(unit[0], unit[1], unit[2]);
    if (!std::isnormal(length))
      reject("the metadata's `rotation_axis` must be a direction, such as [-1, 0, 0]");
    for (double& part : unit) part /= length;
  }
  if (axis == nullptr || !start || !increment) return std::nullopt;
  return Experiment::Rotation{unit, *start, *increment};
}

/// Fills in what a `jungfrau` stage implies, and the unit of the values.
void infer_from_stages(const StreamInfo& stream, Experiment& experiment) {
  std::string units = is_integer(stream.dtype) || !stream.stages.empty() ? "counts" : "";
  std::optional<double> pixel;
  for (const StageInfo& stage : stream.stages) {
    if (stage.type != "jungfrau") {
      if (!keeps(stage, Kept::pixel_size)) pixel.reset();
      if (!keeps(stage, Kept::units)) units.clear();
      continue;
    }
    const auto parameters = nlohmann::json::parse(stage.parameters, nullptr, false);
    const bool counts_photons = parameters.contains("energy") && parameters["energy"].is_number();
    pixel = kJungfrauPixel;
    units = counts_photons ? "counts" : "keV";
    if (counts_photons && !experiment.wavelength)
      experiment.wavelength = kEnergyTimesWavelength / (1000 * parameters["energy"].get<double>());
  }
  if (experiment.units.empty()) experiment.units = units;
  if (!experiment.x_pixel_size) experiment.x_pixel_size = pixel;
  if (!experiment.y_pixel_size) experiment.y_pixel_size = pixel;
}

}  // namespace

Experiment Experiment::of(const Metadata& metadata, const StreamInfo& stream) {
  const MetadataKeys keys(metadata, stream);
  const Units length{{"m", 1}, {"cm", 1e-2}, {"mm", 1e-3}, {"um", 1e-6}, {"µm", 1e-6}};
  const Units time{{"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"ns", 1e-9}};
  const Units pixels{{"pixels", 1}};
  Experiment known{
      .title = keys.text({"title"}),
      .sample = keys.text({"sample", "sample_name"}),
      .instrument = keys.text({"instrument", "beamline"}),
      .source = keys.text({"source", "facility"}),
      .detector = keys.text({"detector", "detector_description"}),
      .serial_number = keys.text({"detector_serial_number"}),
      .sensor_material = keys.text({"sensor_material"}),
      .units = keys.text({"units"}),
      .wavelength = wavelength_in(keys),
      .distance = keys.positive({"distance", "detector_distance"}, length),
      .sensor_thickness = keys.positive({"sensor_thickness"}, length),
      .x_pixel_size = keys.positive({"x_pixel_size", "pixel_size_x", "pixel_size"}, length, 0),
      .y_pixel_size = keys.positive({"y_pixel_size", "pixel_size_y", "pixel_size"}, length, 1),
      .beam_center_x = keys.number({"beam_center_x", "beam_center"}, pixels, 0),
      .beam_center_y = keys.number({"beam_center_y", "beam_center"}, pixels, 1),
      .count_time = keys.positive({"count_time"}, time),
      .frame_time = keys.positive({"frame_time"}, time),
      .temperature = keys.positive({"sample_temperature"}, {{"K", 1}}),
      .saturation_value = keys.positive({"saturation_value"}, {{"counts", 1}}),
      .rotation = rotation_in(keys)};
  infer_from_stages(stream, known);
  const MergedExposures merged = MergedExposures::of(stream.stages);
  if (known.count_time) *known.count_time *= merged.summed;
  if (known.frame_time) *known.frame_time *= merged.spanned;
  if (known.rotation) known.rotation->increment *= merged.spanned;
  return known;
}

std::vector<std::string_view> Experiment::lacking() const {
  std::vector<std::string_view> keys;
  if (!wavelength) keys.emplace_back("wavelength");
  if (!distance) keys.emplace_back("distance");
  if (!beam_center_x || !beam_center_y) keys.emplace_back("beam_center");
  if (!x_pixel_size || !y_pixel_size) keys.emplace_back("pixel_size");
  if (sensor_material.empty()) keys.emplace_back("sensor_material");
  if (!sensor_thickness) keys.emplace_back("sensor_thickness");
  return keys;
}

}  // namespace headrace
