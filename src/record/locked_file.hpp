// The files of a recording are locked while they are written or replayed, so that no process,
// including this one, overwrites one meanwhile. A file system without locks gives no protection.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

class OutputFile {
 public:
  /// Creates or empties the file. Throws InputError.
  OutputFile(std::filesystem::path path, bool overwrite);
  /// Throws InputError if the file is being written or replayed.
  static void check_unused(const std::filesystem::path& path);

  [[nodiscard]] int get() const { return file_.get(); }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Throws Error if the file has lost its name.
  void check_linked() const;

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  bool has_link_count_ = false;  // Not every file system counts links.
};

class InputFile {
 public:
  /// Throws InputError unless it is a regular file that nobody is recording to.
  explicit InputFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Its size when it was opened.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Throws Error unless it can fill `to`.
  void read_at(std::uint64_t offset, std::span<std::byte> to) const;
  /// Throws Error if the file has become shorter.
  void check_size() const;

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace headrace
