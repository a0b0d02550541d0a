#include "arrays/hdf5_sources.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxSourceDepth = 16;

/// Calls one of HDF5's functions that return a text's length and fill a buffer with it.
template <typename Getter>
std::string text_from(Getter get) {
  std::string text(static_cast<std::size_t>(std::max<ssize_t>(get(nullptr, 0), 0)), '\0');
  get(text.data(), text.size() + 1);
  return text;
}

fs::path file_of(hid_t object) {
  return text_from([&](char* to, std::size_t size) { return H5Fget_name(object, to, size); });
}

/// The folders that one of HDF5's variables lists. `${ORIGIN}` stands for the referring file's.
std::vector<fs::path> prefixes_in(const char* variable, const fs::path& referrer) {
  constexpr std::string_view kOrigin = "${ORIGIN}";
  const char* const value = secure_getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with(kOrigin))
      folder.replace(0, kOrigin.size(), fs::absolute(referrer).parent_path().string());
    folders.emplace_back(folder);
  }
  return folders;
}

/// Tries the places that HDF5 tries for a virtual dataset's source, in its order.
Hdf5Handle open_source_file(hid_t dataset, const fs::path& source) {
  if (source == ".") return Hdf5Handle(H5Iget_file_id(dataset));
  const fs::path referrer = file_of(dataset);
  const fs::path relative = source.is_absolute() ? source.filename() : source;
  std::vector<fs::path> places;
  if (source.is_absolute()) places.push_back(source);
  for (const fs::path& folder : prefixes_in("HDF5_VDS_PREFIX", referrer))
    places.push_back(folder / relative);
  std::error_code ignored;
  places.insert(places.end(), {referrer.parent_path() / relative, relative,
                               fs::canonical(referrer, ignored).parent_path() / relative});
  for (const fs::path& place : places) {
    if (!fs::is_regular_file(place, ignored)) continue;
    Hdf5Handle file(H5Fopen(place.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
    if (file.valid()) return file;
  }
  return Hdf5Handle(H5I_INVALID_HID);
}

/// In a source's names, `%%` is a percent sign, and `%b` is its number in a series of sources.
std::string numbered(std::string name, hsize_t number) {
  for (std::size_t at = 0; (at = name.find('%', at)) != std::string::npos; ++at)
    name.replace(at, 2, name.compare(at, 2, "%b") == 0 ? std::to_string(number) : "%");
  return name;
}

/// The part of an unlimited selection that lies within a dataset's present extent.
struct Reach {
  hsize_t indices;  ///< Along the unlimited axis.
  hsize_t blocks;
  hsize_t block_elements;
};

/// Returns nothing if the selection is not unlimited.
std::optional<Reach> reach_of(hid_t selection, hid_t dataset) {
  using Axes = std::array<hsize_t, H5S_MAX_RANK>;
  Axes start{};
  Axes stride{};
  Axes count{};
  Axes block{};
  if (H5Sget_regular_hyperslab(selection, start.data(), stride.data(), count.data(), block.data()) <
      0)
    return std::nullopt;
  std::optional<std::size_t> unlimited;
  hsize_t across = 1;
  for (std::size_t axis = 0; std::cmp_less(axis, H5Sget_simple_extent_ndims(selection)); ++axis) {
    if (count.at(axis) == H5S_UNLIMITED || block.at(axis) == H5S_UNLIMITED) {
      unlimited = axis;
    } else {
      across *= count.at(axis) * block.at(axis);
    }
  }
  if (!unlimited) return std::nullopt;
  const std::size_t axis = *unlimited;
  Axes lengths{};
  H5Sget_simple_extent_dims(Hdf5Handle(H5Dget_space(dataset)), lengths.data(), nullptr);
  const hsize_t span = lengths.at(axis) - std::min(lengths.at(axis), start.at(axis));
  const hsize_t width = block.at(axis);
  if (width == H5S_UNLIMITED) return Reach{span, 1, span * across};
  const hsize_t step = std::max<hsize_t>(stride.at(axis), 1);
  return Reach{span / step * width + std::min(span % step, width), divide_up(span, step),
               width * across};
}

/// Whether the source has all the elements that the mapping takes from it. An unlimited mapping
/// must fill its `reach` in the virtual dataset, which is as long as the longest mapping makes it.
bool covers(hid_t source, hid_t properties, std::size_t mapping, std::optional<Reach> reach) {
  const Hdf5Handle has(H5Dget_space(source));
  const Hdf5Handle taken(H5Pget_virtual_srcspace(properties, mapping));
  if (!taken.valid() || H5Sget_select_type(taken) == H5S_SEL_ALL) {
    const hssize_t elements = H5Sget_simple_extent_npoints(has);
    if (reach) return std::cmp_greater_equal(elements, reach->block_elements);
    return elements >=
           H5Sget_select_npoints(Hdf5Handle(H5Pget_virtual_vspace(properties, mapping)));
  }
  const std::optional<Reach> given = reach_of(taken, source);
  if (reach && given && given->indices < reach->indices) return false;
  std::array<hsize_t, H5S_MAX_RANK> lengths{};
  std::array<hsize_t, H5S_MAX_RANK> first{};
  std::array<hsize_t, H5S_MAX_RANK> last{};
  const int axes = H5Sget_simple_extent_dims(has, lengths.data(), nullptr);
  if (H5Sget_select_bounds(taken, first.data(), last.data()) < 0) return true;
  for (std::size_t axis = 0; std::cmp_less(axis, axes); ++axis) {
    if (last.at(axis) != H5S_UNLIMITED && last.at(axis) >= lengths.at(axis)) return false;
  }
  return axes == H5Sget_simple_extent_ndims(taken);
}

/// Opens a source of the virtual dataset that is called `name`, and returns it with its own name.
std::pair<Hdf5Handle, std::string> open_source(hid_t dataset, const std::string& name,
                                               const std::string& file_name,
                                               const std::string& path) {
  const Hdf5Handle file = open_source_file(dataset, file_name);
  if (!file.valid()) {
    reject(
        "{} is a virtual dataset, and its source {} is missing or cannot be read as HDF5; copy "
        "that file along with it, or name its folder in HDF5_VDS_PREFIX",
        name, file_name);
  }
  require_link_targets(file, path);
  const std::string source_name = file_of(file).string() + ":" + path;
  Hdf5Handle source(H5Dopen2(file, path.c_str(), H5P_DEFAULT));
  if (!source.valid())
    reject("{} is a virtual dataset, and its source {} does not exist", name, source_name);
  return {std::move(source), source_name};
}

void require_raw_files(hid_t dataset, hid_t properties, const std::string& name) {
  const int files = H5Pget_external_count(properties);
  if (files <= 0) return;
  const std::vector<fs::path> prefixes = prefixes_in("HDF5_EXTFILE_PREFIX", file_of(dataset));
  hsize_t left = H5Sget_simple_extent_npoints(Hdf5Handle(H5Dget_space(dataset))) *
                 H5Tget_size(Hdf5Handle(H5Dget_type(dataset)));
  for (unsigned index = 0; left > 0 && std::cmp_less(index, files); ++index) {
    std::array<char, PATH_MAX> written{};
    off_t offset = 0;
    hsize_t size = 0;
    H5Pget_external(properties, index, written.size() - 1, written.data(), &offset, &size);
    const fs::path path = (prefixes.empty() ? fs::path() : prefixes.front()) / written.data();
    size = std::min(size, left);
    left -= size;
    std::error_code error;
    const std::uintmax_t found = fs::file_size(path, error);
    if (error) {
      reject(
          "{} keeps its values in {}, which cannot be read: {}. HDF5 looks for it in the working "
          "folder, or in the one that HDF5_EXTFILE_PREFIX names",
          name, path.string(), error.message());
    }
    if (found < offset + size) {
      reject("{} keeps its values in {}, which has {} bytes instead of {}; copy it again", name,
             path.string(), found, offset + size);
    }
  }
}

/// `get` is H5Pget_virtual_filename or H5Pget_virtual_dsetname.
template <typename Getter>
std::string name_in_mapping(Getter get, hid_t properties, std::size_t mapping) {
  return text_from([&](char* to, std::size_t size) { return get(properties, mapping, to, size); });
}

std::size_t count_mappings(hid_t properties) {
  std::size_t mappings = 0;
  if (H5Pget_layout(properties) == H5D_VIRTUAL) H5Pget_virtual_count(properties, &mappings);
  return mappings;
}

/// `checked` keeps a source that many mappings share from being followed more than once.
void follow_sources(hid_t dataset, const std::string& name, int depth,
                    std::set<std::string>& checked) {
  if (depth > kMaxSourceDepth) {
    reject("{} is among virtual datasets that form a loop, or nest more than {} deep", name,
           kMaxSourceDepth);
  }
  const Hdf5Handle properties(H5Dget_create_plist(dataset));
  require_raw_files(dataset, properties, name);
  for (std::size_t index = 0, count = count_mappings(properties); index < count; ++index) {
    const std::string files = name_in_mapping(H5Pget_virtual_filename, properties, index);
    const std::string paths = name_in_mapping(H5Pget_virtual_dsetname, properties, index);
    const std::optional<Reach> reach =
        reach_of(Hdf5Handle(H5Pget_virtual_vspace(properties, index)), dataset);
    // A series has a source for each block, and at least one.
    const bool is_series = numbered(files + paths, 0) != numbered(files + paths, 1);
    const hsize_t sources = reach && is_series ? std::max<hsize_t>(reach->blocks, 1) : 1;
    for (hsize_t number = 0; number < sources; ++number) {
      const auto [source, source_name] =
          open_source(dataset, name, numbered(files, number), numbered(paths, number));
      if (!checked.contains(source_name)) follow_sources(source, source_name, depth + 1, checked);
      checked.insert(source_name);
      if (!covers(source, properties, index, reach)) {
        reject("{} is a virtual dataset, and its source {} is smaller than the part that it takes",
               name, source_name);
      }
    }
  }
}

void follow_links(hid_t file, const fs::path& path, int depth) {
  fs::path walked = "/";
  for (const fs::path& step : path.relative_path()) {
    walked /= step;
    H5L_info_t link{};
    if (H5Lget_info(file, walked.c_str(), &link, H5P_DEFAULT) < 0) return;
    if (link.type == H5L_TYPE_HARD ||
        Hdf5Handle(H5Oopen(file, walked.c_str(), H5P_DEFAULT)).valid())
      continue;
    std::string value(link.u.val_size, '\0');
    H5Lget_val(file, walked.c_str(), value.data(), value.size(), H5P_DEFAULT);
    const std::string name = file_of(file).string() + ":" + walked.string();
    const char* other_file = nullptr;
    const char* target = value.c_str();
    if (link.type == H5L_TYPE_EXTERNAL &&
        H5Lunpack_elink_val(value.data(), value.size(), nullptr, &other_file, &target) >= 0) {
      reject("{} is a link to {}:{}, which cannot be opened; copy that file along with it", name,
             other_file, target);
    }
    if (depth < kMaxSourceDepth) follow_links(file, walked.parent_path() / target, depth + 1);
    reject("{} is a link to {}, which does not exist", name, target);
  }
}

bool refers_elsewhere(hid_t group, const char* name, H5L_type_t link) {
  // What a soft link leads to is visited in its own turn.
  if (link != H5L_TYPE_HARD) return link != H5L_TYPE_SOFT;
  const Hdf5Handle dataset(H5Dopen2(group, name, H5P_DEFAULT));
  if (!dataset.valid()) return false;
  const Hdf5Handle properties(H5Dget_create_plist(dataset));
  return H5Pget_layout(properties) == H5D_VIRTUAL || H5Pget_external_count(properties) != 0;
}

}  // namespace

bool for_each_limited_mapping(hid_t dataset, const std::string& name,
                              const std::function<void(const Hdf5Mapping&)>& visit) {
  const Hdf5Handle properties(H5Dget_create_plist(dataset));
  const std::size_t count = count_mappings(properties);
  for (std::size_t index = 0; index < count; ++index) {
    const Hdf5Handle to(H5Pget_virtual_vspace(properties, index));
    if (reach_of(to, dataset)) return false;
    const auto [source, source_name] = open_source(
        dataset, name, numbered(name_in_mapping(H5Pget_virtual_filename, properties, index), 0),
        numbered(name_in_mapping(H5Pget_virtual_dsetname, properties, index), 0));
    const Hdf5Handle whole(H5Dget_space(source));
    const Hdf5Handle part(H5Pget_virtual_srcspace(properties, index));
    const bool takes_all = !part.valid() || H5Sget_select_type(part) == H5S_SEL_ALL;
    if (!takes_all && H5Sget_simple_extent_ndims(part) != H5Sget_simple_extent_ndims(whole))
      return false;
    // The file keeps a selection without the extent of its source.
    if (!takes_all) H5Sextent_copy(part, whole);
    visit({source, source_name, takes_all ? whole : part, to});
  }
  return count > 0;
}

void require_self_contained(hid_t file) {
  std::string found;
  const auto visit = [](hid_t group, const char* name, const H5L_info_t* link, void* to) -> herr_t {
    if (!refers_elsewhere(group, name, link->type)) return 0;
    *static_cast<std::string*>(to) = name;
    return 1;
  };
  const herr_t result = H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, visit, &found);
  if (result < 0) reject("cannot read {} as HDF5: {}", file_of(file).string(), hdf5_cause());
  if (result > 0) {
    reject(
        "{}:/{} is a link to another file, a virtual dataset or externally stored, so it could "
        "lead out of the control folder; copy the values into a plain file",
        file_of(file).string(), found);
  }
}

void require_link_targets(hid_t file, const std::string& path) { follow_links(file, path, 0); }

void require_sources(hid_t dataset, const std::string& name) {
  std::set<std::string> checked;
  follow_sources(dataset, name, 0, checked);
}

}  // namespace headrace
