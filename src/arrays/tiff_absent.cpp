// Stands in for the reader in a build without libtiff.
#include "arrays/readers.hpp"

namespace headrace {

StoredArray open_tiff(const std::filesystem::path& path) {
  reject(
      "this build has no libtiff to read {} with; save the array as .npy, or install libtiff and "
      "build with -DHEADRACE_TIFF=ON",
      path.string());
}

}  // namespace headrace
