#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "record/locked_file.hpp"
#include "record/recording.hpp"
#include "record/stored_event.hpp"

namespace headrace {

/// The metadata lines that lie beside a .npy file, or beside SigMF samples. Each has its frame's
/// checksum, which ties it to the array however the two files are copied or renamed.
class Sidecar {
 public:
  static std::filesystem::path path_for(const std::filesystem::path& array);
  /// Throws InputError if writing that array would destroy something in the sidecar's place.
  static void check(const SaveOptions& array);
  /// Returns nothing if the array is not a regular file, or if no file can be made beside it.
  /// `stream` must outlive the sidecar.
  static std::optional<Sidecar> create(const SaveOptions& array, const RecordedStream& stream);

  [[nodiscard]] const OutputFile& file() const { return file_; }
  /// Takes the checksums of the next frames, as they are stored.
  void add_frames(Bytes stored, std::size_t frames);
  /// The event goes on the next frame's line, or on the last line if there is no such frame.
  void add_event(const StoredEvent& event);
  /// These three return 0, or errno. They then leave the file as it was. `write_lines` is for the
  /// frames that have been added since the last call.
  int write_lines(const RecordedBatch& batch);
  int write_last_gaps(std::span<const std::uint64_t> gaps);
  int write_last_events();

 private:
  Sidecar(const std::filesystem::path& path, bool overwrite, const RecordedStream& stream)
      : file_(path, overwrite), stream_(&stream) {}

  int append(std::string_view lines);
  /// `entry` is a key and its value.
  int add_to_last_line(std::string_view entry);

  OutputFile file_;
  const RecordedStream* stream_;
  std::uint64_t size_ = 0;
  std::vector<std::uint32_t> checksums_;
  std::string events_;
};

/// The same CRC-32 as zlib's.
std::uint32_t frame_checksum(Bytes frame);

}  // namespace headrace
