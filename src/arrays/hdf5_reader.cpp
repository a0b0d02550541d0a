#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "arrays/hdf5.hpp"
#include "arrays/hdf5_bitshuffle.hpp"
#include "arrays/hdf5_sources.hpp"
#include "arrays/readers.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxDatasetsNamed = 12;

Hdf5Handle open_file(const std::filesystem::path& path, bool self_contained) {
  Hdf5Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  if (!file.valid()) reject("cannot read {} as HDF5: {}", path.string(), hdf5_cause());
  if (self_contained) require_self_contained(file);
  return file;
}

bool has_dataset(hid_t group, const char* name) {
  return Hdf5Handle(H5Dopen2(group, name, H5P_DEFAULT)).valid();
}

std::vector<std::string> some_datasets(hid_t file) {
  std::vector<std::string> names;
  const auto visit = [](hid_t group, const char* name, const H5L_info_t*, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<std::string>*>(list);
    if (has_dataset(group, name)) found.push_back(std::string("/") + name);
    return found.size() < kMaxDatasetsNamed ? 0 : 1;
  };
  H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, visit, &names);
  return names;
}

/// The dataset that was meant may be behind any link, so no other is chosen while one is broken.
void require_all_link_targets(hid_t file) {
  std::vector<std::string> links;
  const auto visit = [](hid_t, const char* name, const H5L_info_t* link, void* list) -> herr_t {
    if (link->type != H5L_TYPE_HARD)
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, visit, &links);
  for (const std::string& link : links) require_link_targets(file, link);
}

std::string choose_dataset(hid_t file, const std::string& file_name,
                           const std::optional<std::string>& asked,
                           const std::string& default_dataset) {
  std::string wanted = asked.value_or(default_dataset);
  if (!wanted.empty() && has_dataset(file, wanted.c_str())) return wanted;
  require_link_targets(file, wanted);
  const std::vector<std::string> names = some_datasets(file);
  if (!asked && names.size() <= 1) require_all_link_targets(file);
  if (names.empty()) reject("{} has no datasets", file_name);
  constexpr std::array<std::string_view, 4> kRoles{"/dark", "/flat", "/gains", "/pixel_mask"};
  const bool for_another_role =
      !default_dataset.empty() && std::ranges::count(kRoles, names.front()) > 0;
  if (!asked && names.size() == 1 && !for_another_role) return names.front();
  reject("{} has {}; name one of them, as in {}:{}", file_name, fmt::join(names, ", "), file_name,
         names.front());
}

struct Hdf5Type {
  DType dtype;
  hid_t in_memory;
};

Hdf5Type readable_type(hid_t stored, const std::string& name) {
  const H5T_class_t kind = H5Tget_class(stored);
  const std::size_t size = H5Tget_size(stored);
  // h5py stores a bool as an enum.
  if (kind == H5T_ENUM) return readable_type(Hdf5Handle(H5Tget_super(stored)), name);
  if (kind == H5T_FLOAT) {
    return size <= 4 ? Hdf5Type{DType::float32, H5T_NATIVE_FLOAT}
                     : Hdf5Type{DType::float64, H5T_NATIVE_DOUBLE};
  }
  if (kind != H5T_INTEGER || size == 0 || size > 8) reject("{} does not hold real numbers", name);
  const std::array integers{H5T_NATIVE_UINT8,  H5T_NATIVE_INT8,   H5T_NATIVE_UINT16,
                            H5T_NATIVE_INT16,  H5T_NATIVE_UINT32, H5T_NATIVE_INT32,
                            H5T_NATIVE_UINT64, H5T_NATIVE_INT64};  // In DType's order.
  const std::size_t index = 2 * static_cast<std::size_t>(std::bit_width(size - 1)) +
                            (H5Tget_sign(stored) == H5T_SGN_2 ? 1 : 0);
  return {static_cast<DType>(index), integers.at(index)};
}

[[noreturn]] void refuse_to_read(const std::string& name, const std::string& cause) {
  reject(
      "cannot read {}: {}. If it needs a filter, set HDF5_PLUGIN_PATH, or save it with gzip, or "
      "with bitshuffle and LZ4 alone",
      name, cause);
}

/// Does what HDF5 does with a virtual dataset, for sources that have bitshuffle. Returns false if
/// this dataset cannot be read in that way.
bool read_mappings(hid_t dataset, const std::string& name, hid_t type, hid_t space, void* to) {
  std::array<std::byte, sizeof(double)> fill{};
  H5Pget_fill_value(Hdf5Handle(H5Dget_create_plist(dataset)), type, fill.data());
  H5Dfill(fill.data(), type, to, type, space);
  // Neighbouring mappings often share a source, which is then decompressed once.
  std::optional<Hdf5Handle> copy;
  std::string copied;
  return for_each_limited_mapping(dataset, name, [&](const Hdf5Mapping& mapping) {
    if (!copy || mapping.source_name != copied) {
      copy.reset();
      copy.emplace(without_bitshuffle(mapping.source, mapping.source_name));
      copied = mapping.source_name;
    }
    // This keeps the selection within the buffer, even if the file has changed meanwhile.
    if (H5Sget_simple_extent_ndims(mapping.to) != H5Sget_simple_extent_ndims(space) ||
        H5Sextent_copy(mapping.to, space) < 0 || H5Sselect_valid(mapping.to) <= 0)
      refuse_to_read(name, "a mapping lies outside it");
    const hid_t source = copy->valid() ? static_cast<hid_t>(*copy) : mapping.source;
    if (H5Dread(source, type, mapping.to, mapping.from, H5P_DEFAULT, to) < 0)
      refuse_to_read(mapping.source_name, hdf5_cause());
  });
}

/// `space` is that of the memory at `to`.
void read_dataset(hid_t dataset, const std::string& name, hid_t type, hid_t space, void* to) {
  // A virtual dataset over a series of files gets its length only when it is asked for it.
  const Hdf5Handle file_space(H5Dget_space(dataset));
  const Hdf5Handle copy = without_bitshuffle(dataset, name);
  const hid_t source = copy.valid() ? static_cast<hid_t>(copy) : dataset;
  if (H5Dread(source, type, space, file_space, H5P_DEFAULT, to) >= 0) return;
  const std::string cause = hdf5_cause();
  if (!read_mappings(dataset, name, type, space, to)) refuse_to_read(name, cause);
}

}  // namespace

StoredArray open_hdf5(const std::filesystem::path& path, const std::optional<std::string>& dataset,
                      const std::string& default_dataset, bool self_contained) {
  const Hdf5Lock lock;
  const Hdf5Handle file = open_file(path, self_contained);
  const std::string chosen = choose_dataset(file, path.string(), dataset, default_dataset);
  const std::string name = path.string() + ":" + chosen;
  const Hdf5Handle data(H5Dopen2(file, chosen.c_str(), H5P_DEFAULT));
  require_sources(data, name);
  const Hdf5Type element = readable_type(Hdf5Handle(H5Dget_type(data)), name);
  const Hdf5Handle space(H5Dget_space(data));
  std::array<hsize_t, H5S_MAX_RANK> lengths{};
  const int axes = H5Sget_simple_extent_dims(space, lengths.data(), nullptr);
  if (axes < 0 || H5Sget_simple_extent_type(space) == H5S_NULL) reject("{} is empty", name);
  const ArrayType type{element.dtype, {lengths.begin(), lengths.begin() + axes}};

  const auto read = [=] {
    const Hdf5Lock reading;
    const Hdf5Handle again = open_file(path, self_contained);
    const Hdf5Handle values(H5Dopen2(again, chosen.c_str(), H5P_DEFAULT));
    // The buffer's size is stated, so that a file which has grown meanwhile cannot overrun it.
    const Hdf5Handle memory_space(H5Screate_simple(axes, lengths.data(), nullptr));
    std::vector<std::byte> bytes(type.size_bytes());
    read_dataset(values, name, element.in_memory, memory_space, bytes.data());
    return bytes;
  };
  return {name, type, false, read};
}

}  // namespace headrace
