#include "transport/ucx/pool_contexts.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/links.hpp"

namespace headrace {
namespace {

/// Lists a context's memory domains, up to the last one that allocates shared memory.
std::vector<std::string> sharing_domains(const ucx::Context& context) {
  std::vector<std::string> domains = context.memory_domains();
  while (!domains.empty() && domains.back() != "sysv" && domains.back() != "posix")
    domains.pop_back();
  return domains;
}

}  // namespace

PoolContexts::PoolContexts(const ucx::Context& first, SharedPool& pool)
    : first_(first), pool_(pool) {
  by_segment_bytes_[network().segment_bytes] = {
      std::make_shared<const PoolContext>(
          PoolContext{first, pool.registration(), pool.key(), capabilities_of(first)}),
      first.links()};
}

std::uint32_t PoolContexts::agreed(std::uint32_t segment_bytes) const {
  return segment_bytes == network().segment_bytes ? segment_bytes : 0;
}

ucx::Network PoolContexts::network_for(std::uint32_t segment_bytes) const {
  ucx::Network settings = network();
  settings.segment_bytes = agreed(segment_bytes);
  if (settings.devices.empty()) return settings;
  const std::set<std::string> working = ucx::network_devices(settings.v6);
  std::erase_if(settings.devices, [&](const std::string& name) { return !working.contains(name); });
  if (settings.devices.empty() && !settings.loopback) {
    fail("every device of the relay's output.devices is down or has no address: {}",
         fmt::join(network().devices, ", "));
  }
  return settings;
}

std::shared_ptr<const PoolContext> PoolContexts::register_with(const ucx::Context& context) const {
  const Buffer& memory = pool_.frames().buffer();
  PoolContext made{
      context, {context, memory.bytes(), memory.kind()}, pool_.key(), capabilities_of(context)};
  if (memory.kind() == MemoryKind::device) {
    made.key.remote_key = made.registration.remote_key(context);
  } else if (sharing_domains(context) != sharing_domains(first_)) {
    // Only the context that allocated host memory can make a key to map it, and that key names each
    // domain by its position.
    made.key.remote_key.clear();
  }
  return std::make_shared<const PoolContext>(std::move(made));
}

void PoolContexts::refresh(Current& current, std::uint32_t segment_bytes) const {
  const std::vector<std::string> links = ucx::working_links();
  if (current.context && current.links == links) return;
  const ucx::Context fresh(network_for(segment_bytes));
  // Registering a pool can take a second, so it is spared if the change does not concern UCX.
  if (!current.context || current.context->capabilities.resources != fresh.resources()) {
    current.context = register_with(fresh);
    log::debug("new connections get a new UCX context, with {}",
               fmt::format("{}", fmt::join(fresh.resources(), " ")));
  }
  current.links = links == fresh.links() ? links : std::vector<std::string>();
}

std::unique_ptr<Channel> PoolContexts::open_channel(std::uint32_t segment_bytes) {
  constexpr int kAttempts = 3;
  const std::scoped_lock lock(mutex_);
  Current& current = by_segment_bytes_[agreed(segment_bytes)];
  for (int attempt = 1;; ++attempt) {
    refresh(current, segment_bytes);
    try {
      return std::make_unique<Channel>(current.context);
    } catch (const Error&) {
      // An interface can go between the look at the links and the creation of the worker.
      if (attempt == kAttempts || current.links == ucx::working_links()) throw;
    }
  }
}

}  // namespace headrace
