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

/// Whether its bytes can be read only once.
bool is_pipe(const std::filesystem::path& path);

/// The bytes of a file, a pipe or standard input, unpacked if they are gzip.
class ByteStream {
 public:
  /// Thrown by `read`.
  struct Damage {
    const char* what;
  };

  /// Throws InputError. Once `stop` is set, a pipe that has nothing to give ends.
  ByteStream(const std::filesystem::path& path, const std::atomic<bool>* stop);
  ~ByteStream();

  /// Fewer than were asked for only at the end.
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
