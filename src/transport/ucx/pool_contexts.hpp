#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "transport/ucx/channel.hpp"
#include "transport/ucx/shared_pool.hpp"

namespace headrace {

/// A UCX context with which a pool is registered.
struct PoolContext {
  ucx::Context context;
  ucx::Registration registration;
  /// Its `remote_key` is empty if this context's consumers cannot map the pool.
  protocol::PoolKey key;
  protocol::Capabilities capabilities;
};

/// Opens the channels that serve one pool. Any thread may call it.
///
/// A context has the devices that worked when it was made, and cannot create a worker while one of
/// those is gone. New channels therefore get a new context when the devices have changed. There is
/// also one for each TCP segment size. The pool is registered with each before its first channel
/// opens, and a context that has been replaced lives only as long as its channels.
class PoolContexts {
 public:
  /// `first` is the context that the pool was made with.
  PoolContexts(const ucx::Context& first, SharedPool& pool);

  /// The settings that the publisher asked for.
  [[nodiscard]] const ucx::Network& network() const { return first_.network(); }
  /// Returns the settings for a peer that has agreed to this TCP segment size, where 0 is no
  /// agreement. Devices that have gone are left out. Throws Error if none is left.
  [[nodiscard]] ucx::Network network_for(std::uint32_t segment_bytes) const;
  /// Opens the relay's side of a channel to such a peer. Throws Error.
  std::unique_ptr<Channel> open_channel(std::uint32_t segment_bytes);

 private:
  struct Current {
    std::shared_ptr<const PoolContext> context;
    std::vector<std::string> links;  ///< The working links for which `context` is right.
  };

  [[nodiscard]] std::uint32_t agreed(std::uint32_t segment_bytes) const;
  [[nodiscard]] std::shared_ptr<const PoolContext> register_with(const ucx::Context& context) const;
  void refresh(Current& current, std::uint32_t segment_bytes) const;

  ucx::Context first_;
  SharedPool& pool_;
  std::mutex mutex_;
  std::map<std::uint32_t, Current> by_segment_bytes_;
};

}  // namespace headrace
