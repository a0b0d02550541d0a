// The `remap` stage: puts a detector's pixels into their true places.
#include <nlohmann/json.hpp>

#include "arrays/stored_array.hpp"
#include "core/frame_limits.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "stages/pixel/calibration.hpp"
#include "stages/rearrange/assembled_image.hpp"
#include "stages/rearrange/rearrangement.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

ElementMap map_of_array(const StoredArray& array, const FrameType& input) {
  if (array.raw)
    reject("{} has no shape; write {{path: FILE, dtype: TYPE, shape: [...]}}", array.name);
  if (!is_integer(array.type.dtype))
    reject("{} is {}, but a map holds integers", array.name, name_of(array.type.dtype));
  const std::size_t elements = array.type.size_bytes() / size_of(array.type.dtype);
  if (array.type.shape.empty() || array.type.shape.size() > kMaxAxes || elements == 0 ||
      elements > ElementMap::kMaxElements) {
    reject("{} is {}, but a map has 1 to {} axes and 1 to {} elements", array.name,
           shape_text(array.type.shape), kMaxAxes, format_count(ElementMap::kMaxElements));
  }
  ElementMap map{array.type.shape, {}};
  map.sources.reserve(elements);
  const std::uint32_t inputs = input.elements();
  for (const double source : array.numbers()) {
    if (source < -1 || source >= inputs) {
      reject(
          "element {} of {} is {:.0f}, but frames of {} have the indices 0 to {}, and -1 marks a "
          "gap",
          map.sources.size(), array.name, source, shape_text(input.shape), inputs - 1);
    }
    map.sources.push_back(source < 0 ? ElementMap::kGap : static_cast<std::uint32_t>(source));
  }
  return map;
}

Stage make_remap(const StageRequest& request) {
  need_mappable_input(request);
  const Setting* const array = request.setting.find("map");
  const Setting* const geometry = request.setting.find("geometry");
  if ((array == nullptr) == (geometry == nullptr))
    request.setting.refuse("give either `map: map.npy` or `geometry: detector.geom`");
  const CalibrationFiles files(request, {"map", "geometry"});
  const std::filesystem::path& folder = request.context.folder;
  ElementMap map;
  nlohmann::json parameters;
  if (array != nullptr) {
    const StoredArray stored = open_array(*array, folder, {"", DType::int32});
    map = array->with_location([&] { return map_of_array(stored, request.input); });
    parameters = files.describe();
  } else {
    AssembledImage image = geometry->as([&](const std::string& name) {
      return assemble_panels(read_crystfel(geometry->file(folder, name)), request.input);
    });
    for (const std::string& warning : image.warnings)
      log::warn("{}: {}", geometry->location(), warning);
    map = std::move(image.map);
    parameters = files.describe();
    parameters["centre"] = image.centre;
  }
  files.check_unchanged();
  Stage stage = request.begin(parameters);
  rearrange(stage, std::move(map));
  return stage;
}

}  // namespace

StageType stage_types::remap() { return {{"map", "geometry"}, make_remap}; }

}  // namespace headrace
