// Reads datasets that have HDF5's filter 32008, bitshuffle, without that filter's plugin.
//
// No filter is registered for this. The table of filters is shared with any other user of HDF5 in
// the process, so ours would keep hdf5plugin from adding its own. Removing it again would flush
// every open file, and is refused while a compressed recording is open.
#pragma once

#include <string>

#include "arrays/hdf5.hpp"

namespace headrace {

/// Returns a copy of the dataset in memory, without bitshuffle. The handle is not valid if the
/// dataset has no such filter, or uses it in a way that needs the plugin. Throws InputError if a
/// chunk is damaged. The caller holds an Hdf5Lock.
Hdf5Handle without_bitshuffle(hid_t dataset, const std::string& name);

}  // namespace headrace
