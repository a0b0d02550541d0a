#pragma once

#include "headrace/subscriber.hpp"

namespace headrace::python {

/// A batch, which every array on it keeps alive.
struct Held {
  Held(Batch taken, int device) : batch(std::move(taken)), gpu(device) {}
  Held(Held&&) = default;
  // A framework tells nobody which streams it has used.
  ~Held() {
    if (batch.size() > 0) batch.release_after_all();
  }

  Batch batch;
  int gpu;
};

}  // namespace headrace::python
