#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"
#include "headrace/types.hpp"

namespace headrace {

struct SaveOptions {
  std::filesystem::path path;
  bool overwrite = false;

  /// Throws InputError unless a recording can be made there. It changes nothing.
  void check() const;
};

/// Whether the path has the extension of a recording format.
bool names_recording(const std::filesystem::path& path);
/// The extensions to suggest in a message, such as ".npy or .h5".
std::string recording_extensions();
/// Throws InputError unless a file can be written at `path`.
void check_writable(const std::filesystem::path& path);
/// Writes all the bytes at that offset. Returns 0, or errno.
int write_all_at(int file, std::uint64_t offset, Bytes bytes);

/// A file of frames. However the program stops, the file can be opened, and holds the frames of
/// every `append` that has returned. Nothing is synced, so this does not cover a power failure.
class Recording {
 public:
  /// Creates a recording in the format that the path's extension names.
  static std::unique_ptr<Recording> create(const SaveOptions& options, const StreamInfo& stream);
  virtual ~Recording() = default;

  /// Appends frames from any kind of memory. `relay` is the index of the relay that sent them.
  void append(const std::byte* data, std::span<const FrameInfo> frames, MemoryKind memory,
              std::size_t relay = 0);
  /// Whether frames of another stream can be appended to this file.
  [[nodiscard]] virtual bool can_hold(const StreamInfo& other) const = 0;

 protected:
  Recording(const SaveOptions& options, StreamInfo described);

  [[nodiscard]] const StreamInfo& stream() const { return stream_; }
  [[nodiscard]] int file() const { return file_.get(); }
  [[nodiscard]] bool has_frames_of(const StreamInfo& other) const {
    return other.dtype == stream_.dtype && other.shape == stream_.shape;
  }
  /// bfloat16, which NumPy lacks, is stored as float32.
  [[nodiscard]] DType stored_type() const;
  /// Converts values to `stored_type`. The result is valid until the next call.
  Bytes as_stored(Bytes values);
  /// The number of frames that a reader of the file would find.
  [[nodiscard]] std::uint64_t stored_frames() const { return stored_frames_; }
  void count_stored(std::uint64_t frames) { stored_frames_ += frames; }
  [[noreturn]] void fail_to_write(const std::string& cause) const;

 private:
  /// Appends frames that are in host memory.
  virtual void write(const std::byte* data, std::span<const FrameInfo> frames,
                     std::size_t relay) = 0;

  std::filesystem::path path_;
  StreamInfo stream_;
  FileDescriptor file_;
  bool has_link_count_ = false;  // Not every file system counts links.
  std::uint64_t stored_frames_ = 0;
  std::vector<std::byte> fetched_;
  std::vector<float> widened_;
};

}  // namespace headrace
