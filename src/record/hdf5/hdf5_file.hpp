// Recordings in HDF5, with NeXus attributes. docs/recording.md has the layout.
#pragma once

#include "record/frame_store.hpp"
#include "record/recording.hpp"

namespace headrace {

/// Throws InputError if a data file is in the way, or in a build without HDF5.
void check_hdf5_file(const SaveOptions& options);
std::unique_ptr<Recording> create_hdf5_file(const SaveOptions& options,
                                            const RecordedStream& stream);
std::unique_ptr<FrameStore> open_hdf5_store(const ReplayOptions& options);

}  // namespace headrace
