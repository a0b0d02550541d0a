// Lets Python decide on offers, from within its own call to `next`.
#pragma once

#include <memory>
#include <vector>

#include "headrace/subscriber.hpp"
#include "python/message.hpp"

namespace headrace::python {

/// One stream's arrays that Python has supplied for batches which it has not been handed yet. Call
/// every member with the GIL.
class SuppliedArrays {
 public:
  /// Returns the memory of `array`, which stays alive for as long as the result does. Any thread
  /// may drop the result. Throws InputError if another batch is on its way into that memory.
  std::shared_ptr<void> supply(nb::object array, Message taken);
  /// Returns the array that this batch was received into, or None.
  nb::object hand_out(const Batch& batch);
  [[nodiscard]] bool any_awaited() const;
  /// Lets go of the arrays, of all streams, that other threads have dropped.
  static void collect();

 private:
  struct Supplied;
  std::vector<std::weak_ptr<Supplied>> awaited_;
};

/// While this lives, the callbacks of `set_callbacks` lead to `decide` on the calling thread.
/// `decide` gets the facts of an offer, and returns False, True, or an array and its Message.
class Deciding {
 public:
  Deciding(nb::handle decide, SuppliedArrays& supplied);
  Deciding(Deciding&&) = delete;
  ~Deciding();

  static void set_callbacks(SubscriberOptions& options, bool allocates);

 private:
  bool accept(const Offer& offer);

  static inline thread_local Deciding* current_ = nullptr;
  Deciding* outer_;
  nb::handle decide_;
  SuppliedArrays& supplied_;
  std::shared_ptr<void> memory_;
};

}  // namespace headrace::python
