#pragma once

#include "arrays/hdf5.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {

/// Creates an HDF5 file that exists only in memory, until it and all its objects are closed. There
/// can be one at a time. The caller holds an Hdf5Lock.
inline Hdf5Handle create_memory_file() {
  const Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(access, 4 * kMiB, false);
  // HDF5 first tries to load a file of that name, so it is one that cannot exist.
  Hdf5Handle file(H5Fcreate("/dev/null/headrace", H5F_ACC_TRUNC, H5P_DEFAULT, access));
  if (!file.valid()) fail("cannot make an HDF5 file in memory: {}", hdf5_cause());
  return file;
}

}  // namespace headrace
