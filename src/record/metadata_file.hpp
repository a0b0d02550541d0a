#pragma once

#include <filesystem>
#include <fstream>
#include <span>

#include "headrace/types.hpp"

namespace headrace {

/// Writes a line of JSON for each frame, with its id, its losses and its kept header fields.
class MetadataFile {
 public:
  /// Throws InputError if the file cannot be made, or exists and `force` is off.
  MetadataFile(std::filesystem::path path, bool force);

  void append(std::span<const FrameInfo> frames, const StreamInfo& stream, std::size_t relay);

 private:
  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace headrace
