#include "record/hdf5/hdf5_rows.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/frame_limits.hpp"
#include "record/hdf5/frame_chunks.hpp"
#include "record/hdf5/hdf5_objects.hpp"
#include "record/hdf5/hdf5_type.hpp"

namespace headrace {
namespace {

DType dtype_stored_as(hid_t type, const std::string& name) {
  for (int index = 0; index <= static_cast<int>(DType::boolean); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (dtype != DType::bfloat16 && H5Tequal(type, hdf5_type(dtype)) > 0) return dtype;
  }
  fail("{} has a type that Headrace does not write", name);
}

}  // namespace

Hdf5Rows::Hdf5Rows(hid_t file, const std::string& name, bool reads_sources)
    : name_(name),
      dataset_(H5Dopen2(file, name.c_str(), H5P_DEFAULT)),
      type_(H5Dget_type(dataset_)) {
  if (!dataset_.valid()) fail("it has no dataset {}, so it is damaged or not a recording", name_);
  dtype_ = dtype_stored_as(type_, name_);
  const Hdf5Handle space(H5Dget_space(dataset_));
  const int axes = H5Sget_simple_extent_ndims(space);
  if (axes < 1) fail("{} has no axes", name_);
  lengths_.resize(static_cast<std::size_t>(axes));
  H5Sget_simple_extent_dims(space, lengths_.data(), nullptr);
  if (!reads_sources) read_layout();
}

void Hdf5Rows::read_layout() {
  const Hdf5Handle storage(H5Dget_create_plist(dataset_));
  const H5D_layout_t layout = H5Pget_layout(storage);
  if (layout != H5D_CHUNKED) {
    const bool absent = rows() > 0 && H5Dget_storage_size(dataset_) == 0;
    if (layout == H5D_VIRTUAL || H5Pget_external_count(storage) != 0 || absent)
      fail("the values of {} are not in this file", name_);
    return;
  }
  chunk_.resize(lengths_.size());
  const int axes = static_cast<int>(chunk_.size());
  if (H5Pget_chunk(storage, axes, chunk_.data()) != axes || std::ranges::count(chunk_, 0U) > 0)
    fail("it is damaged: {} has impossible chunks", name_);
  rows_are_bslz4_ = chunk_ == with_rows(1, row_shape()) && H5Pget_nfilters(storage) == 1 &&
                    H5Pget_filter2(storage, 0, nullptr, nullptr, nullptr, 0, nullptr, nullptr) ==
                        kBitshuffleFilter;
}

void Hdf5Rows::require(const ArrayType& row) const {
  if (dtype_ != row.dtype || row_shape() != row.shape)
    fail("{} does not have the type and shape that it has in a recording", name_);
}

/// HDF5 reads a chunk that is absent from the index without an error, and leaves the memory as it
/// was. This checks the chunks from `corner` to `end` along one axis, and all along later axes.
void Hdf5Rows::require_chunks(std::vector<hsize_t>& corner, std::size_t axis, hsize_t end) const {
  for (; corner[axis] < end; corner[axis] += chunk_[axis]) {
    hsize_t bytes = 0;
    if (axis + 1 < corner.size()) {
      corner[axis + 1] = 0;
      require_chunks(corner, axis + 1, lengths_[axis + 1]);
    } else if (H5Dget_chunk_storage_size(dataset_, corner.data(), &bytes) < 0 || bytes == 0 ||
               bytes > 2 * kLargestFrame) {
      fail("it is damaged: {} lacks its values from row {} on", name_, corner.front());
    }
  }
}

std::uint64_t Hdf5Rows::chunk_bytes(std::uint64_t row) const {
  if (!rows_are_bslz4_) fail("{} is not compressed in the way that the file describes", name_);
  const Hdf5Lock lock;
  std::vector<hsize_t> corner(lengths_.size());
  corner.front() = row;
  hsize_t bytes = 0;
  if (H5Dget_chunk_storage_size(dataset_, corner.data(), &bytes) < 0 || bytes == 0)
    fail("it is damaged: {} lacks its values from row {} on", name_, row);
  return bytes;
}

void Hdf5Rows::read_chunk(std::uint64_t row, std::span<std::byte> to) const {
  if (chunk_bytes(row) != to.size()) fail("it has changed during the replay");
  const Hdf5Lock lock;
  std::vector<hsize_t> corner(lengths_.size());
  corner.front() = row;
  std::uint32_t skipped_filters = 0;
  if (H5Dread_chunk(dataset_, H5P_DEFAULT, corner.data(), &skipped_filters, to.data()) < 0)
    fail("{} cannot be read; HDF5 says: {}", name_, hdf5_cause());
  if (skipped_filters != 0) fail("row {} of {} is not compressed", row, name_);
}

void Hdf5Rows::read(std::uint64_t first, std::uint64_t count, void* to) const {
  if (first > rows() || count > rows() - first) fail("it is damaged: {} is too short", name_);
  const Hdf5Lock lock;
  std::vector<hsize_t> start(lengths_.size());
  if (!chunk_.empty()) {
    std::vector<hsize_t> corner = start;
    corner.front() = first - first % chunk_.front();
    require_chunks(corner, 0, first + count);
  }
  std::vector<hsize_t> lengths = lengths_;
  start.front() = first;
  lengths.front() = count;
  const Hdf5Handle source(H5Dget_space(dataset_));
  H5Sselect_hyperslab(source, H5S_SELECT_SET, start.data(), nullptr, lengths.data(), nullptr);
  const Hdf5Handle target(
      H5Screate_simple(static_cast<int>(lengths.size()), lengths.data(), nullptr));
  if (H5Dread(dataset_, type_, target, source, H5P_DEFAULT, to) < 0)
    fail("{} cannot be read; HDF5 says: {}", name_, hdf5_cause());
}

}  // namespace headrace
