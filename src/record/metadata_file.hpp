#pragma once

#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

#include "record/recorded_batch.hpp"
#include "record/recorded_stream.hpp"

namespace headrace {

/// The fixed text of a stream's metadata lines. Lines are put together from it, and can be matched
/// against it, many times faster than a JSON library would do either.
struct MetadataLabels {
  MetadataLabels() = default;
  explicit MetadataLabels(const StreamInfo& stream);

  /// What comes before each field's value.
  std::vector<std::string> fields;
  /// The whole entry, or nothing.
  std::string invalid_value;
};

/// Returns a line of JSON for each frame. `described` goes into the first line, unless it is null.
/// `checksums` is empty, or has one for each frame. `events` are the JSON objects of those before
/// the first frame, with commas between them.
std::string metadata_lines(const RecordedBatch& batch, const RecordedStream* described,
                           std::span<const std::uint32_t> checksums = {},
                           std::string_view events = {});

/// The file of `recv --metadata`, which may be a pipe.
class MetadataFile {
 public:
  /// Throws InputError if the file cannot be made, or exists and `force` is off.
  MetadataFile(std::filesystem::path path, bool force);

  void append(const RecordedBatch& batch, const std::optional<StreamOrigin>& origin);

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  bool begun_ = false;
};

}  // namespace headrace
