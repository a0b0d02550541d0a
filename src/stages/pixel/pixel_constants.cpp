#include "stages/pixel/pixel_constants.hpp"

#include <algorithm>
#include <functional>
#include <limits>

#include "core/log.hpp"
#include "core/units.hpp"
#include "stages/pixel/module_grid.hpp"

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

/// Whether the setting has the form `{0: FILE, 1: FILE}`.
bool has_module_ids(const Setting& setting) {
  return setting.has_keys() && std::ranges::any_of(setting.entries(), [](const Setting& entry) {
           return entry.key().find_first_not_of("0123456789") == std::string::npos;
         });
}

/// The setting's files or numbers. Those with module ids are in the order of the ids.
std::vector<const Setting*> items_of(const Setting& setting) {
  std::vector<const Setting*> items;
  if (!has_module_ids(setting)) {
    for (const Setting& item : setting.items()) items.push_back(&item);
    return items;
  }
  for (std::size_t id = 0; id < setting.entries().size(); ++id) {
    items.push_back(setting.find(std::to_string(id)));
    if (items.back() == nullptr) {
      setting.refuse(
          fmt::format("module {} has no file; the ids count from 0, down the detector's first "
                      "column and then down the next",
                      id));
    }
  }
  return items;
}

/// Returns where the modules lie, if the files are for modules in the order of their ids. Otherwise
/// they are equal parts of the frame's first axis.
std::optional<ModuleGrid> choose_grid(const StageRequest& request, const Setting& setting,
                                      std::size_t files, const StoredArray& first) {
  std::optional<PartGrid> parts = request.context.parts;
  // A Jungfrau's partial readout, stacked, may have the shape of an Eiger's tiles.
  if (parts && parts->parts_across > 1 && request.type == "jungfrau")
    parts = {parts->rows, parts->columns};
  const auto grid = parts ? ModuleGrid::of(request.input, *parts, files) : std::nullopt;
  if (has_module_ids(setting)) {
    if (!parts) {
      setting.refuse(
          "module ids need frames whose modules the relay can find: use `preset: sls` with "
          "`parts` and the detector's shape, and put this stage before any that changes the shape");
    }
    if (!grid) {
      setting.refuse(fmt::format("layout.parts is [{}, {}], which does not make {} equal modules",
                                 parts->rows, parts->columns, files));
    }
    return grid;
  }
  if (!grid || files == 1 || grid->is_in_order()) return std::nullopt;
  if (!parts->tiled) {
    log::warn(
        "{}: these files are taken in the frame's order, row by row, but the detector numbers its "
        "modules down its columns; to give them by those ids, write {{0: FILE, 1: FILE, ...}}",
        setting.location());
    return std::nullopt;
  }
  const bool whole_lines = !first.raw && !first.type.shape.empty() &&
                           first.type.shape.back() == request.input.shape.back();
  return whole_lines ? std::nullopt : grid;
}

FrameType share_of(const FrameType& frame, const Setting& setting, std::size_t files) {
  FrameType share = frame;
  if (share.shape.front() % files != 0) {
    setting.refuse(
        fmt::format("frames of {} cannot be split into {} equal parts along their first axis",
                    shape_text(share.shape), files));
  }
  share.shape.front() /= files;
  return share;
}

}  // namespace

std::vector<double> read_pixel_constants(const StageRequest& request, const Setting& setting,
                                         std::size_t planes, const ArrayDefaults& defaults,
                                         std::size_t optional_planes) {
  const std::vector<const Setting*> items = items_of(setting);
  if (items.empty()) setting.refuse("it has no value; name a file, or remove the key");
  const std::size_t pixels = request.input.elements();
  if (planes * pixels * sizeof(float) > kGiB) request.refuse_input("frames of fewer pixels");
  const std::size_t most = planes + optional_planes;
  std::vector<double> all(most * pixels, std::numeric_limits<double>::quiet_NaN());
  if (std::ranges::all_of(setting.items(), is_number)) {
    if (items.size() < planes || items.size() > most)
      setting.refuse(fmt::format("give {} number(s), or a file", planes));
    for (std::size_t plane = 0; plane < items.size(); ++plane)
      std::fill_n(&all[plane * pixels], pixels, items[plane]->as(parse_number));
    return all;
  }

  const auto open = [&](std::size_t index) {
    return open_array(*items[index], request.context.folder, defaults);
  };
  const std::optional<ModuleGrid> grid = choose_grid(request, setting, items.size(), open(0));
  const FrameType part =
      grid ? grid->module_type() : share_of(request.input, setting, items.size());
  const std::size_t each = part.elements();
  const char* const of_several =
      grid ? "each module here needs" : "each part of the frames here needs";
  for (std::size_t index = 0; index < items.size(); ++index) {
    const StoredArray array = open(index);
    const std::vector<double> numbers = items[index]->with_location([&] {
      check_shape(array, part, planes, items.size() > 1 ? of_several : "the frames here need");
      return array.numbers();
    });
    for (std::size_t plane = 0; plane < std::min(most, numbers.size() / each); ++plane) {
      const std::span values = std::span(numbers).subspan(plane * each, each);
      const std::span target = std::span(all).subspan(plane * pixels, pixels);
      if (plane >= planes && std::ranges::all_of(values, std::logical_not<>())) continue;
      if (grid) {
        grid->place(index, values, target);
      } else {
        std::ranges::copy(values, target.subspan(index * each).begin());
      }
    }
  }
  return all;
}

std::vector<const Setting*> files_in(const Setting& setting) {
  if (std::ranges::all_of(setting.items(), is_number)) return {};
  return items_of(setting);
}

std::vector<std::string> datasets_of(const Setting& setting) {
  std::vector<std::string> names;
  for (const Setting* item : items_of(setting)) {
    if (const Setting* dataset = item->has_keys() ? item->find("dataset") : nullptr)
      names.push_back(dataset->text());
  }
  return names;
}

std::string summary_of(const Setting& setting) {
  std::string text;
  for (const Setting* item : items_of(setting)) {
    text += text.empty() ? "" : ", ";
    text += (item->has_keys() ? item->require("path", "dark.npy") : *item).text();
  }
  return text;
}

}  // namespace headrace
