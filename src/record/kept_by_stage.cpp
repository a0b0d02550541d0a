#include "record/kept_by_stage.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

namespace headrace {

bool keeps(const StageInfo& stage, Kept what) {
  using enum Kept;
  static const std::map<std::string_view, std::set<Kept>> kept{
      {"azimuthal", {units}},
      {"bin", {units}},
      {"compress", {values, units, pixel_size, pixel_order, samples}},
      {"convert", {units, pixel_size, pixel_order, samples}},
      {"crop", {values, units, pixel_size, pixel_order}},
      {"flat_field", {units, pixel_size, pixel_order, samples}},
      {"flip", {values, units, pixel_size}},
      {"integrate", {units, pixel_size, pixel_order}},
      {"normalize", {pixel_size, pixel_order}},
      {"remap", {values, units, pixel_size}},
      {"reshape", {values, units, samples}},
      {"scale_offset", {pixel_size, pixel_order, samples}},
      {"transpose", {values, units, pixel_size}},
      {"veto", {values, units, pixel_size, pixel_order, samples}},
  };
  const auto found = kept.find(stage.type);
  return found != kept.end() && found->second.contains(what);
}

bool all_keep(std::span<const StageInfo> stages, Kept what) {
  return std::ranges::all_of(stages, [what](const StageInfo& stage) { return keeps(stage, what); });
}

}  // namespace headrace
