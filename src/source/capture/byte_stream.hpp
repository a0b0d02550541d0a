#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"

struct inflate_state;  // NOLINT(readability-identifier-naming): ISA-L's.

namespace headrace {

/// The path that stands for standard input.
inline constexpr const char* kStandardInput = "-";

/// Whether the path names an input that can be read only once.
bool is_pipe(const std::filesystem::path& path);

/// Reads a file, a pipe or standard input, and decompresses it if it is gzip.
class ByteStream {
 public:
  /// `read` throws this for a damaged gzip stream. `what` follows the file's name in a message.
  struct Damage {
    const char* what;
  };

  /// Throws InputError if the input cannot be opened. Once `stop` is set, an empty pipe counts as
  /// ended.
  ByteStream(const std::filesystem::path& path, const std::atomic<bool>* stop);
  ~ByteStream();

  /// Returns the number of bytes read, which is less than `to.size()` only at the end.
  std::size_t read(std::span<std::byte> to);
  /// Whether `read` would have to wait for a pipe's writer.
  [[nodiscard]] bool would_block() const;
  [[nodiscard]] bool stopped() const { return stop_ != nullptr && *stop_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::size_t read_some(std::span<std::byte> to);
  void detect_compression();
  Bytes inflate();

  std::string name_;
  const std::atomic<bool>* stop_;
  FileDescriptor file_;
  std::vector<std::byte> raw_;
  std::vector<std::byte> inflated_;
  Bytes ready_;
  bool begun_ = false;
  std::unique_ptr<inflate_state> gzip_;
};

}  // namespace headrace
