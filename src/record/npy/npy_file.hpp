#pragma once

#include "record/recording.hpp"

namespace headrace {

/// One array `[frames, *shape]` in NumPy's format. Sparse frames are saved as dense ones.
class NpyFile final : public Recording {
 public:
  NpyFile(const SaveOptions& options, StreamInfo described);

  [[nodiscard]] bool can_hold(const StreamInfo& other) const override {
    return has_frames_of(other);
  }

 private:
  void write(const std::byte* data, std::span<const FrameInfo> frames, std::size_t relay) override;
  [[nodiscard]] std::string header(std::uint64_t frames) const;
  void write_dense(Bytes values, std::size_t frames);
  void write_at(std::uint64_t offset, Bytes bytes);

  std::uint64_t size_ = 0;
  std::vector<std::byte> dense_;
};

}  // namespace headrace
