#pragma once

#include <cstddef>
#include <cstdint>

#include "core/units.hpp"

namespace headrace {

/// A way for several threads to fill one file on tmpfs at once. `write` and `pwrite` cannot, since
/// they hold the file's lock while they allocate and copy. docs/design/parallel-writes.md compares
/// the ways.
class TmpfsMapping {
 public:
  /// A *block* is this many bytes of the file, from a multiple of it. It is one huge page.
  static constexpr std::uint64_t kBlockBytes = 2 * kMiB;

  /// Maps the blocks that lie wholly within that range of the file, if it is on tmpfs.
  TmpfsMapping(int file, std::uint64_t begin, std::uint64_t end);
  TmpfsMapping(TmpfsMapping&&) = delete;
  ~TmpfsMapping();

  /// Gives the block at `offset` its pages, and returns its address. Any thread may call this, for
  /// a block of its own. If it returns null, the caller must use pwrite, which also gives the
  /// reason for a real failure.
  [[nodiscard]] std::byte* allocate(std::uint64_t offset) const;
  /// Unmaps a block's pages, which stay in the file. Threads thus share that work too.
  static void release(std::byte* block);

 private:
  std::uint64_t begin_;
  std::uint64_t end_;
  /// Address space with a block to spare, within which the mapping is aligned.
  void* reserved_ = nullptr;
  std::byte* blocks_ = nullptr;
};

}  // namespace headrace
