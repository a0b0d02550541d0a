#pragma once

#include <atomic>
#include <memory>

struct CUstream_st;

namespace headrace::test {

/// A CUDA stream whose work cannot finish until it is opened.
class StreamGate {
 public:
  StreamGate();
  explicit StreamGate(std::shared_ptr<CUstream_st> stream);
  StreamGate(StreamGate&&) = delete;
  ~StreamGate() { open(); }

  [[nodiscard]] CUstream_st* stream() const { return stream_.get(); }
  void open() {
    open_ = true;
    open_.notify_all();
  }

 private:
  std::atomic<bool> open_{false};
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace headrace::test
