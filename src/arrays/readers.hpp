// A reader for each format. All throw InputError.
#pragma once

#include "arrays/stored_array.hpp"
#include "core/units.hpp"

namespace headrace {

/// The most that is unpacked from a TIFF or EDF file, or from a dataset with bitshuffle.
inline constexpr std::uint64_t kMaxImageBytes = 4 * kGiB;
inline constexpr std::uint64_t kMaxImagePlanes = 65536;

/// Elements as they lie in a file.
struct RawLayout {
  DType dtype;
  bool big_endian = false;
  std::uint64_t offset = 0;
};

/// What the header of a .npy file says.
struct NpyLayout {
  RawLayout elements;  ///< A bool counts as uint8.
  std::vector<std::uint64_t> shape;
  bool fortran_order = false;
  bool boolean = false;
};

/// Gives INT64_MAX for any product beyond that.
std::uint64_t saturated_product(const std::vector<std::uint64_t>& factors);
/// The type of so many planes, to which one plane adds no axis. It checks kMaxImageBytes.
ArrayType stack_of(const std::string& name, std::uint64_t planes, ArrayType plane);

NpyLayout read_npy_header(const std::filesystem::path& path);
StoredArray open_raw(const std::filesystem::path& path, RawLayout layout);
StoredArray with_shape(const StoredArray& raw, const std::vector<std::uint64_t>& shape);
StoredArray open_npy(const std::filesystem::path& path);
StoredArray open_tiff(const std::filesystem::path& path);
StoredArray open_edf(const std::filesystem::path& path);
/// Without `dataset`, it opens `default_dataset`. If the file lacks that, it opens the file's only
/// dataset, unless that is named for another purpose. A file that has to be `self_contained` is
/// refused if it refers to any other.
StoredArray open_hdf5(const std::filesystem::path& path, const std::optional<std::string>& dataset,
                      const std::string& default_dataset, bool self_contained);

}  // namespace headrace
