// Stands in for the reader in a build without HDF5.
#include "arrays/readers.hpp"

namespace headrace {

StoredArray open_hdf5(const std::filesystem::path& path, const std::optional<std::string>&,
                      const std::string&, bool) {
  reject(
      "this build has no HDF5 to read {} with; save the array as .npy, or build with "
      "-DHEADRACE_HDF5=ON",
      path.string());
}

}  // namespace headrace
