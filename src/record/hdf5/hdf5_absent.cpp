// Stands in for the writer in a build without HDF5.
#include "core/fail.hpp"
#include "record/hdf5/hdf5_file.hpp"

namespace headrace {

void require_hdf5(const std::filesystem::path& path) {
  reject("this build has no HDF5 to write {} with; save to .npy, or build with -DHEADRACE_HDF5=ON",
         path.string());
}

std::unique_ptr<Recording> create_hdf5_file(const SaveOptions& options, const StreamInfo&) {
  require_hdf5(options.path);
  return nullptr;
}

}  // namespace headrace
