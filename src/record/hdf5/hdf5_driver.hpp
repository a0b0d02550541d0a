#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <vector>

#include "arrays/hdf5.hpp"
#include "core/bytes.hpp"

namespace headrace {

/// What HDF5 writes a growing file through, so that the file is valid after every single write.
///
/// The library's own drivers flush in the order of addresses, so a kill or a full disk can leave a
/// dataset longer than its index, or an index that points at nothing. Its SWMR mode orders writes,
/// but leaves a mark that makes ordinary readers refuse the file.
///
/// It relies on the oldest file format, with blocks that start on pages and are never freed.
class Hdf5Driver {
 public:
  explicit Hdf5Driver(int file) : file_(file) {}
  Hdf5Driver(Hdf5Driver&&) = delete;

  /// During an Hdf5Lock. This must outlive the file. Each H5Fflush is a commit.
  Hdf5Handle create_file();
  /// errno of the first call that failed, or 0. The file then stays as it was last committed.
  /// HDF5 is not told, since it cannot close a file whose flush has failed.
  [[nodiscard]] int error() const { return error_; }
  /// Nothing more is written.
  void abandon() { error_ = ECANCELED; }

 private:
  struct Callbacks;
  struct Change {
    H5FD_mem_t kind;
    std::vector<std::byte> bytes;
  };

  bool read(std::uint64_t offset, std::span<std::byte> bytes) const;
  void write(H5FD_mem_t kind, std::uint64_t offset, Bytes bytes);
  void put(std::uint64_t offset, Bytes bytes);
  void commit();

  int file_;
  int error_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t committed_end_ = 0;
  /// To blocks that a reader can reach, by offset.
  std::map<std::uint64_t, Change> changes_;
};

}  // namespace headrace
