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
  /// Registered memory. `data` keeps both the memory and its registration alive.
  struct Allocation {
    std::shared_ptr<std::byte> data;
    ucx::Registration registration;
  };

  ReceiveBuffer(ucx::Context context, const SubscriberOptions& options, std::uint64_t bytes);

  /// Allocates the buffer now, if batches will go there. It is `pinned` even as host memory if the
  /// GPU is to write it.
  void prepare(bool pinned);
  /// Takes a range of the buffer, which is allocated on first use. Returns nothing unless the whole
  /// range is free.
  std::optional<Allocation> take(ByteRange range);
  void give_back(ByteRange range) { free_.give_back(range); }
  /// Returns memory for just one batch: what the user's `allocate` has `supplied`, or a new buffer
  /// if that is null.
  [[nodiscard]] Allocation own(std::shared_ptr<void> supplied, std::uint64_t bytes) const;
  /// Returns memory for the probe, which comes before any batch.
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
