#pragma once

namespace headrace {

/// Marks an NVTX range on this thread, in the domain "headrace", for as long as it lives. Without a
/// profiler it costs two calls.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  ~TraceRange();  // NOLINT(performance-trivially-destructible): only without CUDA.
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
};

}  // namespace headrace
