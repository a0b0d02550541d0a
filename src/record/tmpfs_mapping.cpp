#include "record/tmpfs_mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstring>

#include "core/units.hpp"

namespace headrace {
namespace {

// Headers before Linux 5.11 and 5.14 lack UFFD_USER_MODE_ONLY and MADV_POPULATE_WRITE.
constexpr int kUserModeOnly = 1;
constexpr int kPopulateWrite = 23;

std::uint64_t bytes_of_page() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

std::byte* map_shared(int file, std::uint64_t offset, std::uint64_t bytes) {
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(offset));
  return memory == MAP_FAILED ? nullptr : static_cast<std::byte*>(memory);
}

/// Returns no descriptor where the call is forbidden, as it is in many containers.
FileDescriptor register_userfault(std::byte* memory, std::uint64_t bytes) {
  FileDescriptor handle(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly)));
  uffdio_api api{.api = UFFD_API};
  uffdio_register range{.range = {reinterpret_cast<std::uintptr_t>(memory), bytes},
                        .mode = UFFDIO_REGISTER_MODE_MISSING};
  const bool registered = handle && ioctl(handle.get(), UFFDIO_API, &api) == 0 &&
                          ioctl(handle.get(), UFFDIO_REGISTER, &range) == 0;
  return registered ? std::move(handle) : FileDescriptor();
}

}  // namespace

TmpfsMapping::TmpfsMapping(int file, std::uint64_t begin, std::uint64_t end)
    : begin_(begin - begin % bytes_of_page()), size_(round_up(end, bytes_of_page()) - begin_) {
  struct statfs system{};
  if (fstatfs(file, &system) != 0 || system.f_type != TMPFS_MAGIC) return;
  plain_ = map_shared(file, begin_, size_);
  registered_ = map_shared(file, begin_, size_);
  if (registered_ != nullptr) userfault_ = register_userfault(registered_, size_);
}

TmpfsMapping::~TmpfsMapping() {
  for (std::byte* const memory : {plain_, registered_}) {
    if (memory != nullptr) munmap(memory, size_);
  }
}

bool TmpfsMapping::write(std::uint64_t offset, Bytes bytes) const {
  if (plain_ == nullptr) return false;
  const std::uint64_t page = bytes_of_page();
  const std::uint64_t head = std::min(round_up(offset, page) - offset, bytes.size());
  const std::uint64_t tail = head + (bytes.size() - head) / page * page;
  if (!copy_by_kernel(offset + head, bytes.subspan(head, tail - head)))
    return copy_by_faults(offset, bytes);
  return copy_by_faults(offset, bytes.first(head)) &&
         copy_by_faults(offset + tail, bytes.subspan(tail));
}

/// The kernel copies into new pages, without zeroing them first as a fault would.
bool TmpfsMapping::copy_by_kernel(std::uint64_t offset, Bytes pages) const {
  if (!userfault_ || pages.empty()) return false;
  std::byte* const to = registered_ + (offset - begin_);
  uffdio_copy copy{.dst = reinterpret_cast<std::uintptr_t>(to),
                   .src = reinterpret_cast<std::uintptr_t>(pages.data()),
                   .len = pages.size(),
                   .mode = UFFDIO_COPY_MODE_DONTWAKE};
  if (ioctl(userfault_.get(), UFFDIO_COPY, &copy) != 0) return false;
  // The pages stay in the file. Each thread unmaps its own, rather than leave them all to one.
  madvise(to, pages.size(), MADV_DONTNEED);
  return true;
}

bool TmpfsMapping::copy_by_faults(std::uint64_t offset, Bytes bytes) const {
  if (bytes.empty()) return true;
  const std::uint64_t lead = offset % bytes_of_page();
  std::byte* const pages = plain_ + (offset - lead - begin_);
  // This reports a full file system, for which the copy would raise SIGBUS.
  if (madvise(pages, lead + bytes.size(), kPopulateWrite) != 0) return false;
  std::memcpy(pages + lead, bytes.data(), bytes.size());
  if (bytes.size() > bytes_of_page()) madvise(pages, lead + bytes.size(), MADV_DONTNEED);
  return true;
}

}  // namespace headrace
