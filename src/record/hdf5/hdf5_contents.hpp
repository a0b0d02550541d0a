#pragma once

#include <string>

#include "record/frame_store.hpp"
#include "record/hdf5/hdf5_rows.hpp"

namespace headrace {

/// Whether the file has that link. Its parent must exist.
bool has_link(hid_t file, const char* name);

/// Throws Error unless the object has such an attribute.
std::string text_attribute(hid_t file, const char* object, const char* name);

/// Reads what a recording says of its stream. Of an older file, it derives what it can. The caller
/// holds the Hdf5Lock.
FrameStore::Contents read_hdf5_contents(hid_t file, const Hdf5Rows& data);

}  // namespace headrace
