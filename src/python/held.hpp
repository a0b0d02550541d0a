#pragma once

#include "headrace/subscriber.hpp"
#include "python/bindings.hpp"
#include "python/views.hpp"

namespace headrace::python {

/// A received batch. Every Python array that views its memory keeps it alive. Use it with the GIL.
struct HeldBatch {
  HeldBatch(Batch taken, int device) : batch(std::move(taken)), gpu(device) {}
  HeldBatch(HeldBatch&&) = default;
  ~HeldBatch();

  [[nodiscard]] Viewed viewed() const {
    return {{const_cast<std::byte*>(batch.data()), batch.size_bytes()}, batch.memory(), gpu};
  }

  Batch batch;
  int gpu;
};

/// Returns the element type's name and the shape of each part, with its offset in the batch.
nb::list parts_of(std::span<const FrameInfo> frames);
/// Returns each frame's id, as the bytes of an array of uint64.
nb::bytes ids_of(std::span<const FrameInfo> frames);
nb::list meta_of(std::span<const std::string> texts);
/// Returns "frames", "message", "sparse" or "compressed".
const char* kind_of(const StreamInfo& stream);

}  // namespace headrace::python
