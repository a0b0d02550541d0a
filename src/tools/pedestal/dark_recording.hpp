#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/high_gain_meta.hpp"
#include "core/thread_pool.hpp"
#include "record/recording_reader.hpp"

namespace headrace::pedestal {

/// Consecutive pixels of a frame that arrived, and were all taken in the same mode.
struct PixelRange {
  std::size_t begin = 0;
  std::size_t end = 0;
  bool high_gain = false;
};

struct DarkFrame {
  const std::byte* values = nullptr;
  /// They are in order, and leave out what lost packets affected.
  std::vector<PixelRange> ranges;
  bool complete = true;
};

/// Reads a recording as plain frames, a few at a time.
class DarkRecording {
 public:
  /// Throws InputError unless its frames are dense arrays of real numbers.
  DarkRecording(const std::filesystem::path& path, std::optional<std::uint64_t> relay);

  /// It is described as if it were not compressed.
  [[nodiscard]] const StreamInfo& stream() const { return stream_; }
  [[nodiscard]] const std::optional<StreamOrigin>& origin() const {
    return reader_.contents().stream.origin;
  }
  /// Only a .npy file without its sidecar does not, and that has no times either.
  [[nodiscard]] bool lists_losses() const { return reader_.contents().has_times; }
  [[nodiscard]] bool lists_high_gain() const { return origin() && origin()->lists_high_gain; }

  /// Returns no frames at the end. Their values last until the next call. Throws InputError.
  std::vector<DarkFrame> next(ThreadPool& threads);

 private:
  std::vector<DarkFrame> read_burst(ThreadPool& threads);
  std::vector<PixelRange> ranges_of(FrameInfo frame, const std::string& meta);

  std::string name_;
  RecordingReader reader_;
  StreamInfo stream_;
  bool compressed_;
  HighGainMeta high_gain_;
  std::vector<std::byte> stored_;
  std::vector<std::byte> plain_;
};

}  // namespace headrace::pedestal
