#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "core/log.hpp"
#include "core/thread.hpp"
#include "transport/ucx/channel.hpp"
#include "transport/ucx/shared_pool.hpp"

namespace headrace {

/// Runs the test transfers that `headrace doctor` asks a relay or a publisher for. It has its own
/// thread and memory, so it takes no frames and no credit from the consumers.
class ProbeServer {
 public:
  struct Options {
    /// Sets the stream and its origin as they are now. It is called on the server's thread.
    std::function<void(protocol::Welcome&)> describe;
    MemoryKind memory = MemoryKind::host;
    std::optional<int> gpu;
    Require require = Require::nothing;
  };

  ProbeServer(ucx::Context context, std::unique_ptr<Channel> channel, protocol::Join join,
              Options options, log::Logger log);
  ProbeServer(ProbeServer&&) = delete;
  ~ProbeServer();

  [[nodiscard]] bool done() const { return thread_.done(); }

 private:
  void serve();
  void answer(Channel& channel, std::optional<SharedPool>& pool);
  protocol::Outcome run(const protocol::Trial& trial, SharedPool& pool, Channel& channel);
  [[nodiscard]] bool should_continue(const Channel& channel) const;

  ucx::Context context_;
  std::unique_ptr<Channel> channel_;
  protocol::Join join_;
  Options options_;
  log::Logger log_;
  Time deadline_ = now() + 2min;
  std::uint64_t transfers_ = 0;
  Doorbell doorbell_;
  std::atomic<bool> stop_{false};
  NamedThread thread_;
};

}  // namespace headrace
