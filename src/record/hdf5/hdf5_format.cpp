// This file is built with and without HDF5, so that a build without it can say what is missing.
#include "record/format_table.hpp"
#include "record/hdf5/hdf5_file.hpp"

namespace headrace {

RecordingFormat recording_formats::hdf5() {
  RecordingFormat format({".h5", ".hdf5", ".nxs"}, create_hdf5_file);
  format.check = check_hdf5_file;
  format.open = open_hdf5_store;
  return format;
}

}  // namespace headrace
