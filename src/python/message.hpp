#pragma once

#include <vector>

#include "python/bindings.hpp"

namespace headrace::python {

/// The user's arrays, taken through DLPack, which this keeps alive. Make and destroy it with the
/// GIL.
class Message {
 public:
  /// Throws InputError for an array that Headrace cannot read, or cannot write if it has to.
  Message(const nb::list& arrays, bool writable);

  [[nodiscard]] const std::vector<Array>& parts() const { return parts_; }
  /// Returns the message that has entry `index` of the first axis of each array.
  [[nodiscard]] Message row(std::size_t index) const;
  /// The parts of that message. This needs no GIL.
  [[nodiscard]] std::vector<Array> parts_of_row(std::size_t index) const;
  /// Whether the GPU has finished the work on the arrays that was queued when they were taken.
  [[nodiscard]] bool is_ready() const;
  void await_ready() const;

 private:
  std::vector<nb::ndarray<nb::ro, nb::c_contig>> arrays_;
  std::vector<Array> parts_;
  std::vector<gpu::Event> queued_;
};

}  // namespace headrace::python
