#include "transport/ucx/shared_pool.hpp"

#include <utility>

#include "core/liveness_socket.hpp"
#include "memory/gpu.hpp"
#include "memory/huge_pages.hpp"

namespace headrace {
namespace {

Buffer make_buffer(const ucx::Context& context, MemoryKind memory, std::size_t bytes,
                   std::optional<ucx::Registration>& allocation) {
  context.require_support_for(memory);
  return {memory, bytes, [&](std::size_t padded) {
            const auto& made = allocation.emplace(ucx::Registration::allocate(context, padded));
            return with_huge_pages({made.data(), [made](std::byte*) {}}, padded);
          }};
}

}  // namespace

SharedPool::SharedPool(const ucx::Context& context, MemoryKind memory, std::size_t bytes)
    : frames_(make_buffer(context, memory, bytes, allocation_)),
      registration_(context, frames_.buffer().bytes(), memory),
      key_{memory, reinterpret_cast<std::uintptr_t>(allocation_.value_or(registration_).data()),
           bytes, allocation_.value_or(registration_).remote_key(context)} {
  if (memory != MemoryKind::device) return;
  key_.gpu = gpu::identity();
  key_.gpu_handle = gpu::export_handle(frames_.buffer().data());
}

void SharedPool::retire(std::uint64_t reserved, std::vector<SharedLease> held,
                        std::string liveness) {
  std::uint64_t bytes = 0;
  for (const SharedLease& lease : held) bytes += lease->range().size;
  reserved_ = reserved_ - reserved + bytes;
  if (bytes > 0) quarantines_.push_back({std::move(held), bytes, std::move(liveness)});
}

void SharedPool::sweep() {
  quarantines_.remove_if([&](const Quarantine& quarantine) {
    if (LivenessSocket::is_alive(quarantine.liveness)) return false;
    reserved_ -= quarantine.bytes;
    return true;
  });
}

std::uint64_t SharedPool::quarantined() const {
  std::uint64_t bytes = 0;
  for (const Quarantine& quarantine : quarantines_) bytes += quarantine.bytes;
  return bytes;
}

}  // namespace headrace
