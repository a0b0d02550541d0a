#include "record/tmpfs_mapping.hpp"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

namespace headrace {
namespace {

// Headers before Linux 5.14 and 6.1 lack MADV_POPULATE_WRITE and MADV_COLLAPSE.
constexpr int kPopulateWrite = 23;
constexpr int kCollapse = 25;

}  // namespace

TmpfsMapping::TmpfsMapping(int file, std::uint64_t begin, std::uint64_t end)
    : begin_(round_up(begin, kBlockBytes)), end_(end - end % kBlockBytes) {
  struct statfs system{};
  if (begin_ >= end_ || fstatfs(file, &system) != 0 || system.f_type != TMPFS_MAGIC) return;
  void* const space =
      mmap(nullptr, end_ - begin_ + kBlockBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (space == MAP_FAILED) return;
  reserved_ = space;
  const auto address = reinterpret_cast<std::uint64_t>(space);
  std::byte* const aligned =
      static_cast<std::byte*>(space) + (round_up(address, kBlockBytes) - address);
  if (mmap(aligned, end_ - begin_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
           static_cast<off_t>(begin_)) != MAP_FAILED)
    blocks_ = aligned;
}

TmpfsMapping::~TmpfsMapping() {
  if (reserved_ != nullptr) munmap(reserved_, end_ - begin_ + kBlockBytes);
}

std::byte* TmpfsMapping::allocate(std::uint64_t offset) const {
  if (blocks_ == nullptr || offset < begin_ || offset >= end_) return nullptr;
  std::byte* const block = blocks_ + (offset - begin_);
  // The kernel collapses only a range that has a page. If it cannot, the block gets small pages.
  if (madvise(block, 1, kPopulateWrite) != 0) return nullptr;
  madvise(block, kBlockBytes, kCollapse);
  // This reports a full file system, for which a copy would raise SIGBUS.
  return madvise(block, kBlockBytes, kPopulateWrite) == 0 ? block : nullptr;
}

void TmpfsMapping::release(std::byte* block) { madvise(block, kBlockBytes, MADV_DONTNEED); }

}  // namespace headrace
