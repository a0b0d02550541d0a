// The pieces that HDF5 recordings are written with. The caller holds the Hdf5Lock. All throw
// Hdf5Failure.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "arrays/hdf5.hpp"
#include "core/bytes.hpp"
#include "core/units.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// Its text is the cause alone, to which the recording adds its name.
struct Hdf5Failure : Error {
  using Error::Error;
};

template <typename Result>
Result succeeded(Result result) {
  if (result < 0) throw Hdf5Failure("HDF5 says: " + hdf5_cause());
  return result;
}

Hdf5Handle text_type();
/// Without axes, it is a scalar.
Hdf5Handle space_of(const std::vector<hsize_t>& lengths = {});
void set_attribute(hid_t object, const char* name, hid_t type, hid_t space, const void* value);
void set_attribute(hid_t object, const char* name, const std::string& text);

/// Makes a group that has no name yet. Its links all lie in the first page of its header, so one
/// write changes them.
Hdf5Handle unnamed_group(hid_t file, const char* nexus_class);
Hdf5Handle nexus_group(hid_t parent, const char* name, const char* nexus_class);
/// Gives an object a name in such a group. If another has the name, that one stays in the file
/// without it, since the driver cannot allow its space to be reused.
void link_object(hid_t group, const char* name, hid_t object);

/// A dataset that grows along its first axis.
class Column {
 public:
  static constexpr std::size_t kChunkBytes = 32 * kKiB;

  Column(hid_t group, const std::string& name, Hdf5Handle type,
         std::size_t chunk_bytes = kChunkBytes, const std::vector<std::uint64_t>& row = {});

  template <typename T>
  void append(const std::vector<T>& values) {
    append(std::as_bytes(std::span(values)));
  }
  void append(Bytes bytes);

  [[nodiscard]] std::uint64_t rows() const { return lengths_.front(); }
  [[nodiscard]] hid_t id() const { return dataset_; }

 private:
  Hdf5Handle type_;
  std::size_t row_bytes_;
  std::vector<hsize_t> lengths_;
  Hdf5Handle dataset_;
};

/// The lengths of a dataset that has so many such rows.
std::vector<hsize_t> with_rows(hsize_t rows, const std::vector<std::uint64_t>& row);
/// The space of a dataset that has no rows yet, and may have any number.
Hdf5Handle growing_space(const std::vector<std::uint64_t>& row);
/// Creates such a dataset. `storage` is a creation property list, or H5P_DEFAULT.
Hdf5Handle growing_dataset(hid_t group, const std::string& name, hid_t type,
                           const std::vector<std::uint64_t>& row, hsize_t rows_per_chunk,
                           hid_t storage = H5P_DEFAULT);

}  // namespace headrace
