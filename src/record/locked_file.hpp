// The files of a recording are locked while they are written or replayed, so that no process,
// including this one, overwrites one meanwhile. A file system without locks gives no protection.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// A file is in the way, and may not be overwritten.
class FileExists : public InputError {
 public:
  using InputError::InputError;
};

/// Whether anything has that name, even a symbolic link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

class OutputFile {
 public:
  /// Creates or empties the file. Throws InputError.
  OutputFile(std::filesystem::path path, bool overwrite);
  /// Creates a file that has no name until `publish`, so that nobody finds it before it is valid.
  /// With `overwrite`, what cannot be replaced, such as a device, is emptied and used instead.
  static OutputFile unnamed(std::filesystem::path path, bool overwrite);
  /// Creates such a file in this one's folder, wherever that has been moved.
  [[nodiscard]] OutputFile unnamed_sibling(const std::string& name) const;
  OutputFile(OutputFile&&) = default;
  OutputFile& operator=(OutputFile&&) = default;
  ~OutputFile();

  /// Gives the file its name, unless it has it. Throws FileExists if that has been taken.
  void publish();
  /// Throws InputError if the file is being written or replayed.
  static void check_unused(const std::filesystem::path& path);

  [[nodiscard]] int get() const { return file_.get(); }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Throws Error if the file has lost its name.
  void check_linked() const;

 private:
  OutputFile(std::filesystem::path path, std::shared_ptr<const FileDescriptor> folder);

  std::filesystem::path path_;
  std::shared_ptr<const FileDescriptor> folder_;
  FileDescriptor file_;
  bool named_ = true;
  /// The hidden name of an unnamed file, on a file system that lacks O_TMPFILE.
  std::string temporary_;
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
