// Datasets that are read along their first axis. The caller holds the Hdf5Lock while it makes or
// destroys one, and the methods that read take it themselves. All throw Error.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "arrays/hdf5.hpp"
#include "headrace/types.hpp"

namespace headrace {

class Hdf5Rows {
 public:
  /// Its elements are read as they are stored. A virtual dataset is refused, unless the caller
  /// `reads_sources` itself.
  Hdf5Rows(hid_t file, const std::string& name, bool reads_sources = false);

  [[nodiscard]] hid_t id() const { return dataset_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::uint64_t rows() const { return lengths_.front(); }
  [[nodiscard]] std::vector<std::uint64_t> row_shape() const {
    return {lengths_.begin() + 1, lengths_.end()};
  }
  /// Throws unless its rows have that type and shape.
  void require(const ArrayType& row) const;
  /// `to` must have room for the rows.
  void read(std::uint64_t first, std::uint64_t count, void* to) const;
  /// These two are for rows that are each one chunk of bitshuffle and LZ4. They do not decompress.
  [[nodiscard]] std::uint64_t chunk_bytes(std::uint64_t row) const;
  void read_chunk(std::uint64_t row, std::span<std::byte> to) const;

 private:
  void read_layout();
  void require_chunks(std::vector<hsize_t>& corner, std::size_t axis, hsize_t end) const;

  std::string name_;
  Hdf5Handle dataset_;
  Hdf5Handle type_;
  DType dtype_ = DType::uint8;
  std::vector<hsize_t> lengths_;
  /// It is empty unless the dataset is chunked.
  std::vector<hsize_t> chunk_;
  bool rows_are_bslz4_ = false;
};

/// A dataset of small rows, which are read some thousands at a time.
template <typename T>
class Hdf5Window {
 public:
  Hdf5Window(hid_t file, const std::string& name, const ArrayType& row)
      : dataset_(file, name), width_(row.size_bytes() / sizeof(T)) {
    dataset_.require(row);
  }

  [[nodiscard]] std::uint64_t rows() const { return dataset_.rows(); }
  /// The result is valid until the next call.
  const T* at(std::uint64_t row, std::uint64_t count = 1) {
    if (row < first_ || row - first_ > held_ || count > held_ - (row - first_)) {
      constexpr std::uint64_t kRows = 4096;
      const std::uint64_t wanted = std::max(count, std::min(kRows, rows() - std::min(row, rows())));
      held_ = 0;
      values_.resize(wanted * width_);
      dataset_.read(row, wanted, values_.data());
      first_ = row;
      held_ = wanted;
    }
    return values_.data() + (row - first_) * width_;
  }

 private:
  Hdf5Rows dataset_;
  std::size_t width_;
  std::uint64_t first_ = 0;
  std::uint64_t held_ = 0;
  std::vector<T> values_;
};

}  // namespace headrace
