#include "record/hdf5/hdf5_objects.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace headrace {

Hdf5Handle text_type() {
  Hdf5Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  return type;
}

Hdf5Handle space_of(const std::vector<hsize_t>& lengths) {
  return Hdf5Handle(lengths.empty() ? H5Screate(H5S_SCALAR)
                                    : H5Screate_simple(static_cast<int>(lengths.size()),
                                                       lengths.data(), nullptr));
}

void set_attribute(hid_t object, const char* name, hid_t type, hid_t space, const void* value) {
  const Hdf5Handle attribute(
      succeeded(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT)));
  succeeded(H5Awrite(attribute, type, value));
}

void set_attribute(hid_t object, const char* name, const std::string& text) {
  const char* const start = text.c_str();
  set_attribute(object, name, text_type(), space_of(), static_cast<const void*>(&start));
}

Hdf5Handle unnamed_group(hid_t file, const char* nexus_class) {
  const Hdf5Handle storage(H5Pcreate(H5P_GROUP_CREATE));
  // Tracking the order selects the kind of group whose links are in its header. The estimate makes
  // that header about 3 KiB long.
  succeeded(H5Pset_link_creation_order(storage, H5P_CRT_ORDER_TRACKED));
  succeeded(H5Pset_link_phase_change(storage, 1024, 0));
  succeeded(H5Pset_est_link_info(storage, 12, 230));
  Hdf5Handle group(succeeded(H5Gcreate_anon(file, storage, H5P_DEFAULT)));
  set_attribute(group, "NX_class", nexus_class);
  return group;
}

Hdf5Handle nexus_group(hid_t parent, const char* name, const char* nexus_class) {
  Hdf5Handle group = unnamed_group(parent, nexus_class);
  link_object(parent, name, group);
  return group;
}

void link_object(hid_t group, const char* name, hid_t object) {
  if (succeeded(H5Lexists(group, name, H5P_DEFAULT)) > 0) {
    succeeded(H5Oincr_refcount(Hdf5Handle(H5Oopen(group, name, H5P_DEFAULT))));
    succeeded(H5Ldelete(group, name, H5P_DEFAULT));
  }
  succeeded(H5Olink(object, group, name, H5P_DEFAULT, H5P_DEFAULT));
}

std::vector<hsize_t> with_rows(hsize_t rows, const std::vector<std::uint64_t>& row) {
  std::vector<hsize_t> lengths(1 + row.size(), rows);
  std::ranges::copy(row, lengths.begin() + 1);
  return lengths;
}

Hdf5Handle growing_space(const std::vector<std::uint64_t>& row) {
  return Hdf5Handle(H5Screate_simple(static_cast<int>(1 + row.size()), with_rows(0, row).data(),
                                     with_rows(H5S_UNLIMITED, row).data()));
}

Hdf5Handle growing_dataset(hid_t group, const std::string& name, hid_t type,
                           const std::vector<std::uint64_t>& row, hsize_t rows_per_chunk,
                           hid_t storage) {
  const Hdf5Handle chunked(storage == H5P_DEFAULT ? H5Pcreate(H5P_DATASET_CREATE)
                                                  : H5Pcopy(storage));
  const std::vector<hsize_t> chunk = with_rows(std::max<hsize_t>(rows_per_chunk, 1), row);
  succeeded(H5Pset_chunk(chunked, static_cast<int>(chunk.size()), chunk.data()));
  H5Pset_fill_time(chunked, H5D_FILL_TIME_NEVER);
  return Hdf5Handle(succeeded(H5Dcreate2(group, name.c_str(), type, growing_space(row), H5P_DEFAULT,
                                         chunked, H5P_DEFAULT)));
}

Column::Column(hid_t group, const std::string& name, Hdf5Handle type, std::size_t chunk_bytes,
               const std::vector<std::uint64_t>& row)
    : type_(std::move(type)),
      row_bytes_(std::accumulate(row.begin(), row.end(), H5Tget_size(type_), std::multiplies<>())),
      lengths_(with_rows(0, row)),
      dataset_(growing_dataset(group, name, type_, row, chunk_bytes / row_bytes_)) {}

void Column::append(Bytes bytes) {
  if (bytes.empty()) return;
  std::vector<hsize_t> start(lengths_.size());
  std::vector<hsize_t> added = lengths_;
  start.front() = rows();
  added.front() = bytes.size() / row_bytes_;
  lengths_.front() += added.front();
  succeeded(H5Dset_extent(id(), lengths_.data()));
  const Hdf5Handle target(H5Dget_space(id()));
  H5Sselect_hyperslab(target, H5S_SELECT_SET, start.data(), nullptr, added.data(), nullptr);
  succeeded(H5Dwrite(id(), type_, space_of(added), target, H5P_DEFAULT, bytes.data()));
}

}  // namespace headrace
