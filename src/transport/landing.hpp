#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "headrace/subscriber.hpp"
#include "memory/buffer.hpp"
#include "memory/gpu.hpp"

namespace headrace {

/// Where one connection's batches land, and the way they go back. Batches share it, so it
/// outlives both the connection and the subscriber.
class Landing {
 public:
  Landing(StreamInfo stream, MemoryKind memory, std::size_t frames,
          std::shared_ptr<Doorbell> doorbell);
  Landing(Landing&&) = delete;
  ~Landing();

  [[nodiscard]] const StreamInfo& stream() const { return stream_; }
  [[nodiscard]] std::size_t frame_bytes() const { return frame_bytes_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

  /// Any thread may call these two.
  void give_back(std::uint64_t sequence);
  void give_back_after(std::uint64_t sequence, CUstream_st* stream);

  /// The batches that are free again.
  std::vector<std::uint64_t> take_returned();
  /// Whether some wait for the GPU, which rings no bell.
  bool awaits_gpu();

 private:
  struct Fenced {
    std::uint64_t sequence;
    CUstream_st* stream;
    gpu::Event event;
  };
  struct Returns {
    std::vector<std::uint64_t> free;
    std::vector<Fenced> fenced;
    std::vector<gpu::Event> spare_events;
  };

  StreamInfo stream_;
  std::size_t frame_bytes_;
  Buffer buffer_;
  std::shared_ptr<Doorbell> doorbell_;
  Guarded<Returns> returns_;
};

struct Batch::State {
  std::shared_ptr<Landing> landing;
  std::uint64_t sequence = 0;
  const std::byte* data = nullptr;
  std::vector<FrameInfo> frames;
  std::uint64_t relay_id = 0;
};

}  // namespace headrace
