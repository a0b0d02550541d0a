#include "memory/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/units.hpp"
#include "core/usable_memory.hpp"
#include "memory/buffer_registry.hpp"
#include "memory/gpu.hpp"

namespace headrace {
namespace {

std::shared_ptr<std::byte> map_pages(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    fail("cannot allocate {} of memory; {}", format_size(bytes), kMemoryAdvice);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

}  // namespace

Buffer::Buffer(MemoryKind kind, std::size_t bytes, const HostAllocator& allocator, bool touch)
    : size_(bytes), kind_(kind) {
  // The size is rounded up to whole pages, with room for loads that run 16 bytes past the end.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t padded = round_up(bytes + 16, page);
  if (kind == MemoryKind::device) {
    memory_ = gpu::allocate(padded);
    BufferRegistry::instance().add(memory_, padded);
    return;
  }
  static const std::size_t usable = usable_memory();
  if (padded > usable) {
    reject(
        "{} of buffers do not fit the {} that this process may use; lower the pool or the capacity",
        format_size(bytes), format_size(usable));
  }
  if (const std::string lack = lack_of({.bytes = padded}); !lack.empty())
    fail("cannot allocate {}: {}, or lower the pool or the capacity", format_size(bytes), lack);
  memory_ = allocator ? allocator(padded) : map_pages(padded);
  if (touch) std::memset(memory_.get(), 0, padded);
  if (kind == MemoryKind::pinned) memory_ = gpu::pin(memory_, padded);
  BufferRegistry::instance().add(memory_, padded);
}

}  // namespace headrace
