#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "arrays/hdf5.hpp"
#include "core/bytes.hpp"
#include "headrace/types.hpp"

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
  /// Flushes the file. Throws Hdf5Failure if any write has failed. Nothing more is written then,
  /// which the driver hides from HDF5, since that cannot close a file whose flush has failed.
  void commit_file(hid_t file) const;
  /// Stops all further writes, so that closing the file cannot commit half of a change.
  void abandon() { error_ = ECANCELED; }

  [[nodiscard]] int file() const { return file_; }
  /// Returns the offset of so many bytes that the library will not use, for the caller to fill.
  std::uint64_t set_aside(std::uint64_t bytes);
  /// Makes the file long enough for all that has been set aside. Throws Hdf5Failure.
  void extend();
  /// Makes such bytes the dataset's chunk at `corner`, without reading or writing them. Throws
  /// Hdf5Failure.
  void adopt_chunk(hid_t dataset, std::span<const hsize_t> corner, ByteRange place);

 private:
  struct Callbacks;
  struct Change {
    H5FD_mem_t kind;
    std::vector<std::byte> bytes;
  };

  std::uint64_t allocate(H5FD_mem_t kind, std::uint64_t bytes);
  void grow_file();
  bool read(std::uint64_t offset, std::span<std::byte> bytes) const;
  void write(H5FD_mem_t kind, std::uint64_t offset, Bytes bytes);
  void put(std::uint64_t offset, Bytes bytes);
  void commit();

  int file_;
  /// The errno of the first write that failed, or 0.
  int error_ = 0;
  /// The end of the space that HDF5 has allocated, now and at the last commit.
  std::uint64_t end_ = 0;
  std::uint64_t committed_end_ = 0;
  std::uint64_t file_size_ = 0;
  /// The end of the latest space that was set aside.
  std::uint64_t aside_end_ = 0;
  /// The chunk that `adopt_chunk` is at, until the library has written it.
  std::optional<ByteRange> adopted_;
  /// The uncommitted changes to blocks that a reader can reach, by offset.
  std::map<std::uint64_t, Change> changes_;
};

}  // namespace headrace
