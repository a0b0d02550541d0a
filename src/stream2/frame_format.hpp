#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "headrace/types.hpp"
#include "stream2/message.hpp"

namespace headrace::stream2 {

/// The frames that the source gives, and how it makes them of images.
struct FrameFormat {
  /// The type of one channel.
  ArrayType image;
  /// With more than one channel, they are the frame's first axis.
  std::size_t channels = 1;
  /// Which ones to take. If it is empty, they are the first in each image.
  std::vector<std::string> names;
  bool compressed = false;

  [[nodiscard]] StreamInfo stream() const;
  [[nodiscard]] std::size_t plain_bytes() const { return channels * image.size_bytes(); }
  /// The room that `write` may need.
  [[nodiscard]] std::size_t most_bytes() const;
  [[nodiscard]] std::size_t most_bytes(const Image& one) const;

  /// Each says why such images cannot become frames, or returns no text if they can.
  [[nodiscard]] std::string misfit(const Start& start) const;
  [[nodiscard]] std::string misfit(const Image& one) const;

  /// Writes the frame of an image that fits, and sets its size and parts. `scratch` keeps its
  /// memory from call to call.
  void write(const Image& one, std::byte* to, FrameInfo& frame,
             std::vector<std::byte>& scratch) const;

 private:
  /// Returns null if the image lacks it.
  [[nodiscard]] const Channel* channel(const Image& one, std::size_t index) const;
  /// Returns the chunk that can be the frame as it is, or no bytes.
  [[nodiscard]] Bytes ready_chunk(const Image& one) const;
  void write_plain(const Image& one, std::byte* to) const;
};

}  // namespace headrace::stream2
