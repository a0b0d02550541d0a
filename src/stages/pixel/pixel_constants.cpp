#include "stages/pixel/pixel_constants.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxPlanes = 16;

bool is_number(const Setting& setting) {
  try {
    return !setting.has_keys() && (parse_number(setting.text()), true);
  } catch (const InputError&) {
    return false;
  }
}

std::vector<std::uint64_t> without_ones(std::vector<std::uint64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

/// Throws InputError unless the array fits `part`. Axes of length 1 are ignored.
void check_shape(const StoredArray& array, const FrameType& part, std::size_t planes,
                 std::string_view whose) {
  std::vector<std::uint64_t> found = array.type.shape;
  std::uint64_t has_planes = 1;
  bool fits = false;
  if (array.raw) {
    has_planes = found.front() / part.elements();
    fits = found.front() % part.elements() == 0;
  } else {
    if (planes > 1 && !found.empty()) {
      has_planes = found.front();
      found.erase(found.begin());
    }
    fits = without_ones(found) == without_ones(part.shape);
  }
  if (array.raw && fits && planes > 1 && has_planes > planes) {
    // A raw file has no shape, so a larger detector's file could pass for extra planes of this one.
    constexpr std::uint64_t kModule = std::uint64_t{512} * 1024;
    const bool for_modules = found.front() % kModule == 0 && found.front() >= planes * kModule;
    const std::string ambiguity = fmt::format(
        "{} has {} values, which may be {} planes of {}, or fewer of larger frames; say "
        "which with {{path: FILE, shape: [PLANES, ...]}}",
        array.name, found.front(), has_planes, shape_text(part.shape));
    if (has_planes > 2 * planes || (for_modules && part.elements() % kModule != 0))
      reject("{}", ambiguity);
    log::warn("{}", ambiguity);
  }
  if (fits && has_planes >= planes && has_planes <= (planes > 1 ? kMaxPlanes : 1)) return;
  std::string needed = shape_text(part.shape);
  if (planes > 1) needed.insert(1, fmt::format("{} to {}, ", planes, kMaxPlanes));
  if (array.raw) {
    reject(
        "{} has {} values if read as raw {}, but {} {}. For another type, write {{path: FILE, "
        "dtype: TYPE}}",
        array.name, shape_text(array.type.shape), name_of(array.type.dtype), whose, needed);
  }
  reject("{} is {}, but {} {}", array.name, shape_text(array.type.shape), whose, needed);
}

}  // namespace

std::vector<double> read_pixel_constants(const StageRequest& request, const Setting& setting,
                                         std::size_t planes, const ArrayDefaults& defaults) {
  const std::span items = setting.items();
  if (items.empty()) setting.refuse("it has no value; name a file, or remove the key");
  const std::size_t pixels = request.input.elements();
  if (planes * pixels * sizeof(float) > kGiB) request.refuse_input("frames of fewer pixels");
  std::vector<double> all(planes * pixels);
  if (std::ranges::all_of(items, is_number)) {
    if (items.size() != planes) setting.refuse(fmt::format("give {} number(s), or a file", planes));
    for (std::size_t plane = 0; plane < planes; ++plane)
      std::fill_n(&all[plane * pixels], pixels, items[plane].as(parse_number));
    return all;
  }

  FrameType part = request.input;
  if (part.shape.front() % items.size() != 0) {
    setting.refuse(
        fmt::format("frames of {} cannot be split into {} equal parts along their first axis",
                    shape_text(part.shape), items.size()));
  }
  part.shape.front() /= items.size();
  const std::size_t each = part.elements();
  for (std::size_t index = 0; index < items.size(); ++index) {
    const StoredArray array = open_array(items[index], request.context.folder, defaults);
    const std::vector<double> numbers = items[index].with_location([&] {
      check_shape(array, part, planes,
                  items.size() > 1 ? "each part of the frames here needs" : "the frames here need");
      return array.numbers();
    });
    for (std::size_t plane = 0; plane < planes; ++plane)
      std::copy_n(&numbers[plane * each], each, &all[plane * pixels + index * each]);
  }
  return all;
}

std::string summary_of(const Setting& setting) {
  std::string text;
  for (const Setting& item : setting.items()) {
    text += text.empty() ? "" : ", ";
    text += (item.has_keys() ? item.require("path", "dark.npy") : item).text();
  }
  return text;
}

}  // namespace headrace
