#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/extents.hpp"
#include "headrace/subscriber.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace {

/// The memory into which one connection's copies are received.
class ReceiveBuffer {
 public:
  /// Registered memory; `data` keeps it so.
  struct Allocation {
    std::shared_ptr<std::byte> data;
    ucx::Registration registration;
  };

  ReceiveBuffer(ucx::Context context, const SubscriberOptions& options, std::uint64_t bytes);

  /// A stretch of the buffer, which is made on first use. Nothing unless all of it is free.
  std::optional<Allocation> take(ByteRange range);
  void give_back(ByteRange range) { free_.give_back(range); }
  /// Memory for one batch alone: the user's, who may decline, or else a new buffer.
  [[nodiscard]] std::optional<Allocation> find(const Offer& offer) const;
  /// Where the probe may go, before any batch.
  Allocation scratch(std::uint64_t bytes);

 private:
  [[nodiscard]] Allocation adopt(Buffer buffer) const;
  [[nodiscard]] Allocation adopt(std::shared_ptr<void> owner, Bytes bytes) const;
  const Allocation& buffer();

  ucx::Context context_;
  const SubscriberOptions& options_;
  std::uint64_t bytes_;
  std::vector<ucx::Registration> regions_;
  std::optional<Allocation> buffer_;
  Extents free_;
};

}  // namespace headrace
