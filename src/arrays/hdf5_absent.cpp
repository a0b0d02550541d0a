// Stands in for the reader and the writer in a build without HDF5.
#include "arrays/array_writer.hpp"
#include "arrays/readers.hpp"

namespace headrace {

StoredArray open_hdf5(const std::filesystem::path& path, const std::optional<std::string>&,
                      const std::string&, bool) {
  reject(
      "this build has no HDF5 to read {} with; save the array as .npy, or build with "
      "-DHEADRACE_HDF5=ON",
      path.string());
}

void require_hdf5_writer(const std::string& name) {
  reject("this build has no HDF5 to write {} with; save to .npy, or build with -DHEADRACE_HDF5=ON",
         name);
}

std::vector<std::byte> hdf5_file_of(std::span<const NamedArray>,
                                    const std::map<std::string, std::string>&) {
  require_hdf5_writer("a file");
  return {};
}

}  // namespace headrace
