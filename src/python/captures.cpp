#include "python/captures.hpp"

#include <utility>
#include <vector>

#include "transport/batch/batch.hpp"

namespace headrace::python {
namespace {

struct Captures {
  int under_way = 0;
  std::vector<Batch> put_off;
};

/// It is never destroyed, since CUDA may be gone by then.
Captures& captures() {
  static auto* const all = new Captures;
  return *all;
}

}  // namespace

void begin_capture() { ++captures().under_way; }

void end_capture() {
  if (--captures().under_way > 0) return;
  for (Batch& batch : std::exchange(captures().put_off, {}))
    Batch::State::release_after_queued_work(batch);
}

bool is_capturing() { return captures().under_way > 0; }

void release_outside_captures(Batch batch) {
  if (is_capturing() && batch.memory() != MemoryKind::host) {
    captures().put_off.push_back(std::move(batch));
  } else {
    Batch::State::release_after_queued_work(batch);
  }
}

}  // namespace headrace::python
