// Arrays in the files that users bring: .npy, HDF5, TIFF, EDF and raw.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/types.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// A file whose header has been read, so that a wrong shape can be refused before the data is read.
struct StoredArray {
  std::string name;  ///< The name to use in messages.
  ArrayType type;
  /// Whether the file has no shape of its own. `type` then has one axis.
  bool raw = false;
  /// Reads the elements, little-endian and in row-major order. Throws InputError.
  std::function<std::vector<std::byte>()> read;

  /// Throws InputError for a complex type.
  [[nodiscard]] std::vector<double> numbers() const;
};

struct ArrayDefaults {
  std::string dataset;  ///< The dataset to look for in an HDF5 file.
  DType raw_dtype = DType::float64;
};

/// `setting` is a path, `file.h5:/dataset`, or has the keys of docs/calibration.md. Throws
/// InputError.
StoredArray open_array(const Setting& setting, const std::filesystem::path& folder,
                       const ArrayDefaults& defaults);

/// It differs once a file has been written or replaced.
struct FileVersion {
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  std::int64_t changed_seconds = 0;
  std::int64_t changed_nanoseconds = 0;

  bool operator==(const FileVersion&) const = default;
};

/// The version of the file that such a setting names, or all zeros if there is none.
FileVersion version_of_file(const Setting& setting, const std::filesystem::path& folder);
/// The SHA-256 of the file that such a setting names, in hexadecimal. Throws InputError.
std::string hash_of_file(const Setting& setting, const std::filesystem::path& folder);

/// Formats a shape, as in `[3, 512, 1024]`.
std::string shape_text(const std::vector<std::uint64_t>& shape);

}  // namespace headrace
