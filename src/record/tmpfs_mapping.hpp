#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

/// A way for several threads to fill one file on tmpfs at once. `write` and `pwrite` cannot, since
/// they hold the file's lock while they allocate and copy. docs/design/parallel-writes.md compares
/// the ways.
class TmpfsMapping {
 public:
  /// Maps that range of the file, if it is on tmpfs.
  TmpfsMapping(int file, std::uint64_t begin, std::uint64_t end);
  TmpfsMapping(TmpfsMapping&&) = delete;
  ~TmpfsMapping();

  /// Any thread may call this, for bytes of its own. If it returns false, the caller must write the
  /// bytes with pwrite, which also gives the reason for a real failure.
  [[nodiscard]] bool write(std::uint64_t offset, Bytes bytes) const;

 private:
  [[nodiscard]] bool copy_by_kernel(std::uint64_t offset, Bytes pages) const;
  [[nodiscard]] bool copy_by_faults(std::uint64_t offset, Bytes bytes) const;

  std::uint64_t begin_;
  std::uint64_t size_;
  /// The range is mapped twice, because a mapping that has a userfaultfd cannot take page faults.
  std::byte* plain_ = nullptr;
  std::byte* registered_ = nullptr;
  FileDescriptor userfault_;
};

}  // namespace headrace
