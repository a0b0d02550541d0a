#pragma once

#include "headrace/subscriber.hpp"

namespace headrace::python {

/// A batch, which every array on it keeps alive.
struct HeldBatch {
  HeldBatch(Batch taken, int device) : batch(std::move(taken)), gpu(device) {}
  HeldBatch(HeldBatch&&) = default;
  // A framework tells nobody which streams it has used.
  ~HeldBatch() {
    if (batch.size() > 0) batch.release_after_all();
  }

  Batch batch;
  int gpu;
};

}  // namespace headrace::python
