// Stands in for the writer and the reader in a build without HDF5.
#include "core/fail.hpp"
#include "record/hdf5/hdf5_file.hpp"

namespace headrace {

void check_hdf5_file(const SaveOptions& options) {
  reject("this build has no HDF5 to write {} with; save to .npy, or build with -DHEADRACE_HDF5=ON",
         options.path.string());
}

std::unique_ptr<Recording> create_hdf5_file(const SaveOptions& options, const RecordedStream&) {
  check_hdf5_file(options);
  return nullptr;
}

std::unique_ptr<FrameStore> open_hdf5_store(const ReplayOptions&) {
  reject("this build has no HDF5; build with -DHEADRACE_HDF5=ON");
}

}  // namespace headrace
