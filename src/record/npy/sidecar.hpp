#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "record/locked_file.hpp"
#include "record/recording.hpp"

namespace headrace {

/// The metadata lines that lie beside a .npy file. Each has its frame's checksum, which ties it to
/// the array however the two files are copied or renamed.
class Sidecar {
 public:
  static std::filesystem::path path_for(const std::filesystem::path& array);
  /// Throws InputError if writing that array would destroy something in the sidecar's place.
  static void check(const SaveOptions& array);
  /// Returns nothing if the array is not a regular file, or if no file can be made beside it.
  static std::optional<Sidecar> create(const SaveOptions& array);

  [[nodiscard]] const OutputFile& file() const { return file_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  /// These two return 0, or errno. They then leave the file as it was.
  int append(std::string_view lines);
  /// `entry` is a key and its value.
  int add_to_last_line(std::string_view entry);

 private:
  Sidecar(const std::filesystem::path& path, bool overwrite) : file_(path, overwrite) {}

  OutputFile file_;
  std::uint64_t size_ = 0;
};

/// The same CRC-32 as zlib's.
std::uint32_t frame_checksum(Bytes frame);

}  // namespace headrace
