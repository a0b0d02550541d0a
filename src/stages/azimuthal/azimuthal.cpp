// The `azimuthal` stage: the mean intensity of each ring around the beam, as pyFAI's integrate1d.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numbers>

#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/azimuthal/radial_bins.hpp"
#include "stages/pixel/calibration.hpp"
#include "stages/pixel/pixel_constants.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kMaxRadialBins = 65535;
constexpr std::uint32_t kMaxImagePixels = 1U << 26U;
constexpr double kDegree = std::numbers::pi / 180;
constexpr std::array<RadialUnit, 5> kRadialUnits{{
    {"q_nm^-1", RadialUnit::Quantity::q, 1},
    {"q_A^-1", RadialUnit::Quantity::q, 0.1},
    {"2th_deg", RadialUnit::Quantity::two_theta, 1 / kDegree},
    {"2th_rad", RadialUnit::Quantity::two_theta, 1},
    {"r_mm", RadialUnit::Quantity::radius, 1000},
}};

std::array<double, 2> read_range(const Setting& setting) {
  if (setting.items().size() != 2) setting.refuse("give two numbers, as in [5, 40]");
  return {setting.items()[0].as(parse_number), setting.items()[1].as(parse_number)};
}

ScatteringOptions read_scattering_options(const Setting& setting) {
  ScatteringOptions options{kRadialUnits.front()};
  if (const Setting* unit = setting.find("unit"))
    options.unit =
        kRadialUnits.at(unit->choice({"q_nm^-1", "q_a^-1", "2th_deg", "2th_rad", "r_mm"}));
  if (const Setting* method = setting.find("method"))
    options.splits_pixels = method->choice({"bbox", "no"}) == 0;
  if (const Setting* corrects = setting.find("correct_solid_angle"))
    options.corrects_solid_angle = corrects->flag();
  if (const Setting* factor = setting.find("polarization_factor")) {
    options.polarization_factor = factor->as(parse_number);
    if (std::abs(*options.polarization_factor) > 1)
      factor->refuse("it is from -1 (vertical) through 0 (unpolarised) to 1 (horizontal)");
  }
  if (const Setting* range = setting.find("azimuth_range")) {
    const auto [first, last] = read_range(*range);
    if (std::abs(first) > 180 || std::abs(last) > 180 || first == last)
      range->refuse("give two different angles, from -180 to 180 degrees");
    options.azimuth_range = {first * kDegree, (last < first ? last + 360 : last) * kDegree};
  }
  return options;
}

bool is_word(const Setting& setting, std::string_view word) {
  return lower_case(setting.text()) == word;
}

void read_special_values(const StageRequest& request, const DetectorModel& detector,
                         RadialMatrix& sizes) {
  const Setting& setting = request.setting;
  if (const Setting* empty = setting.find("empty"))
    sizes.empty = is_word(*empty, "nan") || is_word(*empty, ".nan") ? kNan : read_float(*empty);
  const Setting* const dummy = setting.find("dummy");
  if (dummy == nullptr || is_word(*dummy, "none"))
    setting.forbid({"delta_dummy"}, "it needs a number for `dummy`");
  if (dummy == nullptr && detector.has_dummies && !request.context.raw_values) {
    log::warn(
        "{}: this detector flags bad pixels with special values, which an earlier stage has "
        "changed, "
        "so they are not left out. Give those pixels in a `mask`, and write `dummy: none`",
        setting.location());
  } else if (dummy == nullptr && detector.has_dummies) {
    sizes.dummy = -2;
    sizes.dummy_reach = 1.5;
    if (is_integer(sizes.from.dtype)) {
      with_integer_type(sizes.from.dtype, [&]<typename T>(T) {
        sizes.dummy = static_cast<float>(static_cast<T>(-2));
      });
    }
  } else if (dummy != nullptr && !is_word(*dummy, "none")) {
    sizes.dummy = read_float(*dummy);
    if (const Setting* reach = setting.find("delta_dummy"))
      sizes.dummy_reach = std::abs(read_float(*reach));
  }
}

/// As in pyFAI, a mask takes the place of the detector's gaps.
std::vector<bool> read_unmasked(const StageRequest& request, const DetectorModel& detector,
                                std::uint32_t columns) {
  std::vector<bool> unmasked(request.input.elements());
  if (const Setting* given = request.setting.find("mask")) {
    const std::vector<double> mask =
        read_pixel_constants(request, *given, 1, {"/pixel_mask", DType::uint8});
    for (std::size_t pixel = 0; pixel < mask.size(); ++pixel) unmasked[pixel] = mask[pixel] == 0;
    if (std::ranges::count(mask, 0) == 0) given->refuse("every pixel is masked (by nonzero)");
    return unmasked;
  }
  for (std::uint32_t pixel = 0; pixel < unmasked.size(); ++pixel)
    unmasked[pixel] = !detector.is_gap(0, pixel / columns) && !detector.is_gap(1, pixel % columns);
  return unmasked;
}

/// Returns the outer edges of the bins, before the unit's scale.
std::array<double, 2> read_radial_range(const Setting& setting, const RadialUnit& unit,
                                        std::span<const PixelScattering> pixels,
                                        const std::vector<bool>& unmasked) {
  std::array<double, 2> range{HUGE_VAL, 0};
  if (const Setting* given = setting.find("radial_range")) {
    range = read_range(*given);
    if (range[0] < 0 || range[1] < range[0] + 1e-9 || range[1] > 1e9)
      given->refuse("it must rise, within 0 to 1e9");
    for (double& edge : range) edge /= unit.scale;
  } else {
    for (std::size_t pixel = 0; pixel < pixels.size(); ++pixel) {
      if (!unmasked[pixel]) continue;
      range = {std::min(range[0], std::max(pixels[pixel].low, 0.0)),
               std::max(range[1], pixels[pixel].high)};
    }
  }
  // The last bin includes its upper edge.
  range[1] *= 1.0 + std::numeric_limits<float>::epsilon();
  if (range[1] <= range[0]) setting.refuse("the pixels span no radial range; give `radial_range`");
  return range;
}

DetectorModel::Shape image_shape(const StageRequest& request) {
  request.need_real();
  std::span shape(request.input.shape);
  while (shape.size() > 2 && shape.front() == 1) shape = shape.subspan(1);
  if (shape.size() != 2)
    request.refuse_input("images of two axes; `remap` assembles one from modules");
  if (round_up<std::uint64_t>(shape[0], RadialMatrix::kTileRows) *
          round_up<std::uint64_t>(shape[1], RadialMatrix::kTileColumns) >
      kMaxImagePixels)
    request.refuse_input(fmt::format("images of up to {} pixels", format_count(kMaxImagePixels)));
  return {static_cast<std::uint32_t>(shape[0]), static_cast<std::uint32_t>(shape[1])};
}

Stage make_azimuthal(const StageRequest& request) {
  const Setting& setting = request.setting;
  const DetectorModel::Shape image = image_shape(request);
  RadialMatrix sizes{request.input.element(), image[0], image[1]};
  sizes.bins = setting.require("bins", "1000").count(1, kMaxRadialBins);
  const ScatteringOptions options = read_scattering_options(setting);
  const Setting& file = setting.require("poni", "detector.poni");
  const CalibrationFiles files(request, {"poni", "mask"});
  const Poni poni = file.as([&](const std::string& name) {
    Poni read = read_poni(file.file(request.context.folder, name));
    read.detector.check_shape(image);
    return read;
  });
  if (options.unit.quantity == RadialUnit::Quantity::q && !poni.wavelength)
    file.refuse("q needs a `Wavelength` in this file; add it, or write `unit: 2th_deg`");
  read_special_values(request, poni.detector, sizes);

  std::vector<bool> used = read_unmasked(request, poni.detector, image[1]);
  const std::vector<PixelScattering> pixels = scattering_of(poni, image, options);
  const std::array<double, 2> range = read_radial_range(setting, options.unit, pixels, used);
  for (std::size_t pixel = 0; pixel < pixels.size(); ++pixel)
    used[pixel] = used[pixel] && pixels[pixel].in_azimuth_range;
  const auto bins = setting.with_location(
      [&] { return std::make_shared<const RadialBins>(sizes, pixels, used, range); });

  nlohmann::json parameters = files.describe();
  files.check_unchanged();
  if (const Setting* given = setting.find("azimuth_range"))
    parameters["azimuth_range"] = read_range(*given);
  if (!std::isnan(sizes.dummy))
    parameters.update({{"dummy", sizes.dummy}, {"delta_dummy", sizes.dummy_reach}});
  if (options.polarization_factor) parameters["polarization_factor"] = *options.polarization_factor;
  parameters.update(
      {{"bins", sizes.bins},
       {"unit", options.unit.name},
       {"radial_range", {range[0] * options.unit.scale, range[1] * options.unit.scale}},
       {"method", options.splits_pixels ? "bbox" : "no"},
       {"correct_solid_angle", options.corrects_solid_angle}});
  Stage stage = request.begin(parameters);
  stage.output = {DType::float32, {sizes.bins}, true};
  stage.work_bytes = bins->work_bytes();
  stage.spread = [bins](const ElementRanges& gaps) { return bins->emptied_by(gaps); };
  stage.open = [bins](const StageContext& context) { return bins->open(context); };
  return stage;
}

}  // namespace

StageType stage_types::azimuthal() {
  return {{"poni", "bins", "unit", "mask", "radial_range", "azimuth_range", "correct_solid_angle",
           "polarization_factor", "method", "dummy", "delta_dummy", "empty"},
          make_azimuthal};
}

}  // namespace headrace
