// An HDF5 dataset may keep its values in other files. Where one of those is missing or too short,
// the library reads zeros or a fill value and reports nothing. The caller holds an Hdf5Lock.
#pragma once

#include <functional>
#include <string>

#include "arrays/hdf5.hpp"

namespace headrace {

/// Throws InputError, naming the target, if `path` passes through a link that leads nowhere.
void require_link_targets(hid_t file, const std::string& path);

/// Throws InputError, naming the file, unless all that the dataset refers to can be read: a virtual
/// dataset's sources, and theirs in turn, and raw files of external storage.
void require_sources(hid_t dataset, const std::string& name);

/// A part of a virtual dataset.
struct Hdf5Mapping {
  hid_t source;
  std::string source_name;
  hid_t from;  ///< A selection of the source.
  hid_t to;    ///< A selection of the virtual dataset.
};

/// Returns false if the dataset is not virtual, or as soon as a mapping is unlimited. Throws
/// InputError.
bool for_each_limited_mapping(hid_t dataset, const std::string& name,
                              const std::function<void(const Hdf5Mapping&)>& visit);

/// Throws InputError if the file has an external link, a virtual dataset or external storage. It
/// opens no other file.
void require_self_contained(hid_t file);

}  // namespace headrace
