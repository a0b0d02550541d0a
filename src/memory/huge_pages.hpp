// Huge pages for shared memory. Most systems give them only to private memory, and without them a
// core that streams through a pool spends about a quarter of its time on translating addresses.
#pragma once

#include <cstddef>
#include <memory>

namespace headrace {

/// Returns a mapping of the same shared memory that begins at a multiple of the huge page size, as
/// it must to use such pages. If none can be made, it returns `mapping`.
std::shared_ptr<std::byte> aligned_for_huge_pages(const std::shared_ptr<std::byte>& mapping,
                                                  std::size_t bytes);

/// Backs new, unused shared memory with huge pages as far as the kernel allows, and returns the
/// mapping to use. That needs Linux 6.1, and memory that is not yet registered with an RDMA device.
std::shared_ptr<std::byte> with_huge_pages(const std::shared_ptr<std::byte>& mapping,
                                           std::size_t bytes);

}  // namespace headrace
