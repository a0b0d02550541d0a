#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "core/file_descriptor.hpp"
#include "headrace/types.hpp"

namespace headrace {

struct SaveOptions {
  std::filesystem::path path;
  bool overwrite = false;

  /// Throws InputError unless a recording can be made there. It changes nothing.
  void check() const;
};

/// Throws InputError unless a file can be written at `path`.
void check_writable(const std::filesystem::path& path);

/// One array `[frames, *shape]` in NumPy's format. The header follows each append, so the file
/// opens whenever the program stops.
class NpyFile {
 public:
  NpyFile(const SaveOptions& options, StreamInfo stream);

  /// From any kind of memory. Sparse frames are saved as dense ones, and bfloat16, which NumPy
  /// lacks, as float32.
  void append(const std::byte* data, std::span<const FrameInfo> frames, MemoryKind memory);

  [[nodiscard]] const StreamInfo& stream() const { return stream_; }

 private:
  [[nodiscard]] std::string header(std::uint64_t frames) const;
  void append_dense(Bytes bytes, std::size_t frames);
  void write_at(std::uint64_t offset, Bytes bytes);

  std::filesystem::path path_;
  StreamInfo stream_;
  FileDescriptor file_;
  std::uint64_t frames_ = 0;
  std::uint64_t size_ = 0;
  std::vector<std::byte> fetched_;
  std::vector<std::byte> dense_;
  std::vector<float> widened_;
};

}  // namespace headrace
