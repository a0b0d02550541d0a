// Frameworks do not say on which CUDA streams they use an array, so a batch or a slot has to wait
// for all of them. The event that does so cancels any capture of a CUDA graph that is under way, so
// it is put off while Python says that there is one. The GIL orders the two, and guards this state.
#pragma once

#include "headrace/subscriber.hpp"

namespace headrace::python {

void begin_capture();
void end_capture();
bool is_capturing();
/// Releases the batch when the GPU work that has been queued so far has finished.
void release_outside_captures(Batch batch);

}  // namespace headrace::python
