// The contents of files that `open_array` reads.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "headrace/types.hpp"

namespace headrace {

struct NamedArray {
  std::string name;
  ArrayType type;  ///< Of float32 or uint32.
  Bytes values;
};

/// What comes before the values in a .npy file.
std::string npy_header_for(const ArrayType& type);

/// Throws InputError, naming that file, if this build has no HDF5.
void require_hdf5_writer(const std::string& name);
/// A whole HDF5 file, with a dataset for each array and with texts as attributes of its root.
std::vector<std::byte> hdf5_file_of(std::span<const NamedArray> arrays,
                                    const std::map<std::string, std::string>& attributes);

}  // namespace headrace
