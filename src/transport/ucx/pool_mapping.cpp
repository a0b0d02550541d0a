#include "transport/ucx/pool_mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "memory/gpu.hpp"
#include "memory/huge_pages.hpp"

namespace headrace {
namespace {

std::shared_ptr<std::byte> map_with_ucx(Channel& channel, const protocol::PoolKey& key) {
  const std::shared_ptr<ucp_rkey> remote_key = channel.unpack(key.remote_key);
  if (void* memory = nullptr;
      remote_key && ucp_rkey_ptr(remote_key.get(), key.address, &memory) == UCS_OK) {
    return {remote_key, static_cast<std::byte*>(memory)};
  }
  fail("UCX {} cannot map the relay's pool (that needs {}; check UCX_TLS)",
       ucp_get_version_string(),
       key.memory == MemoryKind::device ? "cuda_ipc and UCX 1.21" : "shared memory");
}

std::shared_ptr<std::byte> map_with_cuda(const protocol::PoolKey& key) {
  if (key.gpu != gpu::identity()) fail("the relay's pool is on another GPU");
  return gpu::import_handle(key.gpu_handle);
}

std::shared_ptr<std::byte> map_device_memory(Channel& channel, const protocol::PoolKey& key) {
  // UCX unmaps a peer's memory when any endpoint to that peer is destroyed, as when the relay is
  // killed, although kernels may still be reading it. CUDA counts the references to a mapping, so
  // this second reference keeps the memory mapped.
  auto kept = map_with_cuda(key);
  map_with_ucx(channel, key);
  return kept;
}

std::shared_ptr<std::byte> map_host_memory(Channel& channel, const protocol::PoolKey& key,
                                           bool pinned) {
  const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  // A Buffer is padded to whole pages too.
  const std::uint64_t bytes = round_up(key.size + 1, page);
  auto memory = aligned_for_huge_pages(map_with_ucx(channel, key), bytes);
  if (pinned) return gpu::pin(memory, bytes);
  // The mapping is read-only because a stray write would change other groups' frames. Each page is
  // touched now, so that no page fault delays a frame later.
  mprotect(memory.get(), bytes, PROT_READ);
  const volatile std::byte* const pages = memory.get();
  for (std::uint64_t offset = 0; offset < bytes; offset += page) {
    [[maybe_unused]] const std::byte touched = pages[offset];
  }
  return memory;
}

std::shared_ptr<std::byte> keeping_open(std::shared_ptr<const LivenessSocket> liveness,
                                        std::shared_ptr<std::byte> memory) {
  struct Mapping {
    std::shared_ptr<const LivenessSocket> liveness;
    std::shared_ptr<std::byte> memory;
  };
  const auto mapping =
      std::make_shared<const Mapping>(Mapping{std::move(liveness), std::move(memory)});
  return {mapping, mapping->memory.get()};
}

}  // namespace

std::shared_ptr<std::byte> map_pool(Channel& channel, const protocol::PoolKey& key,
                                    MemoryKind wanted,
                                    std::shared_ptr<const LivenessSocket> liveness) {
  if (key.remote_key.empty()) fail("{}", kRelayIsRemote);
  if ((key.memory == MemoryKind::device) != (wanted == MemoryKind::device)) {
    fail("the relay's pool is {} memory", name_of(key.memory));
  }
  return keeping_open(std::move(liveness),
                      wanted == MemoryKind::device
                          ? map_device_memory(channel, key)
                          : map_host_memory(channel, key, wanted == MemoryKind::pinned));
}

std::shared_ptr<std::byte> map_pool_to_copy(Channel& channel, const protocol::PoolKey& key,
                                            MemoryKind wanted) {
  if (key.remote_key.empty()) fail("{}", kRelayIsRemote);
  if (key.memory != MemoryKind::device) {
    // The GPU's copy engine reads host memory at full speed only if it is pinned.
    return map_host_memory(channel, key, wanted == MemoryKind::device);
  }
  if (wanted == MemoryKind::host) {
    const std::optional<int> index = gpu::find(key.gpu);
    if (!index) fail("the relay's GPU is not visible");
    gpu::open(*index);
  }
  return map_with_cuda(key);
}

}  // namespace headrace
