// What the C API's opaque handles hold.
#pragma once

#include <atomic>
#include <future>
#include <optional>
#include <span>
#include <vector>

#include "headrace/headrace.h"
#include "headrace/publisher.hpp"
#include "headrace/subscriber.hpp"

// NOLINTBEGIN(readability-identifier-naming)

/// A batch, or an offer of one, so that the same functions describe both.
struct headrace_batch_handle {
  explicit headrace_batch_handle(headrace::Batch received);
  headrace_batch_handle(const headrace::Offer& offered, headrace::MemoryKind kind);

  /// Returns null for an offer.
  [[nodiscard]] const std::byte* address(std::size_t frame, std::uint64_t offset = 0) const;

  /// Throws InputError for an offer.
  [[nodiscard]] headrace::Identity identity() const;

  std::optional<headrace::Batch> batch;
  /// For a batch, this describes it, and has no meta.
  headrace::Offer offer;
  headrace::MemoryKind memory;
  std::vector<const char*> field_names;
  /// Where each frame begins. It is empty unless frames can differ in size.
  std::vector<std::uint64_t> starts;
};

struct headrace_subscriber {
  headrace::Subscriber subscriber;
  headrace::MemoryKind memory;
};

struct headrace_publisher {
  headrace::Publisher publisher;
  std::atomic<bool> over{false};  ///< Whether it has been closed or abandoned.
};

struct headrace_slot {
  headrace::Slot slot;
  std::size_t frames;
  std::optional<std::size_t> parts;  ///< Set if the slot was borrowed for a message.
};

struct headrace_sending {
  std::optional<headrace::Sending> sending;
};

struct headrace_request {
  std::future<headrace::Batch> reply;
};

struct headrace_region {
  headrace::Region region;
};

struct headrace_wakeup {
  headrace::Wakeup wakeup;
};

// NOLINTEND(readability-identifier-naming)
