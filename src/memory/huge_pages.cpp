#include "memory/huge_pages.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kHugePage = 2 * kMiB;
constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not define.

bool address_space_is_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

std::shared_ptr<std::byte> aligned_for_huge_pages(const std::shared_ptr<std::byte>& mapping,
                                                  std::size_t bytes) {
  const auto misalignment = [](const void* at) {
    return -reinterpret_cast<std::uintptr_t>(at) % kHugePage;
  };
  if (bytes < kHugePage || misalignment(mapping.get()) == 0 || address_space_is_limited())
    return mapping;
  const std::size_t reserved = bytes + kHugePage;
  void* const area = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) return mapping;
  std::shared_ptr<std::byte> second(
      static_cast<std::byte*>(area) + misalignment(area),
      [mapping, area, reserved](std::byte*) { munmap(area, reserved); });
  // An old size of 0 maps the memory a second time. The call bypasses the C library, whose mremap
  // UCX intercepts, since nothing is being unmapped.
  if (syscall(SYS_mremap, mapping.get(), std::size_t{0}, bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
              second.get()) == -1)
    return mapping;
  return second;
}

std::shared_ptr<std::byte> with_huge_pages(const std::shared_ptr<std::byte>& mapping,
                                           std::size_t bytes) {
  const std::shared_ptr<std::byte> aligned = aligned_for_huge_pages(mapping, bytes);
  std::size_t done = 0;
  // The first refusal ends this, as each attempt may have made the kernel compact memory in vain.
  for (; done + kHugePage <= bytes; done += kHugePage) {
    aligned.get()[done] =
        std::byte{0};  // The kernel leaves a range alone if it has no page at all.
    if (madvise(aligned.get() + done, kHugePage, kCollapse) != 0) break;
  }
  return done > 0 ? aligned : mapping;
}

}  // namespace headrace
