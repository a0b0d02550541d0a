#pragma once

#include "headrace/subscriber.hpp"

namespace headrace::python {

/// A received batch. Every Python array that views its memory keeps it alive.
struct HeldBatch {
  HeldBatch(Batch taken, int device) : batch(std::move(taken)), gpu(device) {}
  HeldBatch(HeldBatch&&) = default;
  // Frameworks do not say which CUDA streams they used, so the release waits for all of them.
  ~HeldBatch() {
    if (batch.size() > 0) batch.release_after_all();
  }

  Batch batch;
  int gpu;
};

}  // namespace headrace::python
