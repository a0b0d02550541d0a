#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/address.hpp"
#include "memory/outlet.hpp"

namespace headrace {

struct PublisherOptions {
  Address listen;
  StreamInfo stream;
  std::uint64_t batch_frames = 1;
  WhenFull when_full = WhenFull::drop;
  /// At the end, how long to wait for consumers that give nothing back.
  Duration close_timeout = 5s;
  MemoryKind memory = MemoryKind::host;
  std::size_t pool_bytes = 0;
  std::optional<int> gpu;
};

/// Listens for consumers and hands them batches, on a thread of its own.
class Publisher : public Outlet {
 public:
  static std::unique_ptr<Publisher> listen(const PublisherOptions& options);

  /// The pool that published batches must come from.
  virtual FramePool& pool() = 0;
  [[nodiscard]] virtual Address address() const = 0;
  [[nodiscard]] virtual std::size_t consumers() const = 0;
};

}  // namespace headrace
