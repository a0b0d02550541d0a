// Recordings in HDF5, with NeXus attributes. docs/recording.md has the layout.
#pragma once

#include "record/recording.hpp"

namespace headrace {

/// Throws InputError in a build without HDF5.
void require_hdf5(const std::filesystem::path& path);
std::unique_ptr<Recording> create_hdf5_file(const SaveOptions& options, const StreamInfo& stream);

}  // namespace headrace
