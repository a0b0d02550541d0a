#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <vector>

#include "arrays/hdf5.hpp"
#include "core/bytes.hpp"

namespace headrace {

/// An HDF5 virtual file driver that keeps a growing file valid after every single write.
///
/// Values and new metadata blocks go to the file at once, because nothing that a reader can reach
/// refers to them yet. Changes to existing metadata blocks are held until H5Fflush, which commits
/// them in an order that never exposes a reference before its target. So after a kill or a full
/// disk, the file opens without repair, and holds at least what the last complete commit held. That
/// does not apply before the first commit, or after a power failure.
///
/// The driver relies on the oldest file format, with blocks that start on pages and are never
/// freed, and on values that are only appended. docs/design/hdf5-driver.md explains why.
class Hdf5Driver {
 public:
  explicit Hdf5Driver(int file) : file_(file) {}
  Hdf5Driver(Hdf5Driver&&) = delete;

  /// Creates the HDF5 file, which the driver must outlive. The caller must hold the lock on the
  /// library.
  Hdf5Handle create_file();
  /// The errno of the first write that failed, or 0. After a failure, nothing more is written. The
  /// driver hides it from HDF5, which cannot close a file whose flush has failed.
  [[nodiscard]] int error() const { return error_; }
  /// Stops all further writes, so that closing the file cannot commit half of a change.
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
  /// The end of the space that HDF5 has allocated, now and at the last commit.
  std::uint64_t end_ = 0;
  std::uint64_t committed_end_ = 0;
  /// The uncommitted changes to blocks that a reader can reach, by offset.
  std::map<std::uint64_t, Change> changes_;
};

}  // namespace headrace
