// The table of the formats that `--save` writes and the `recording` source replays.
// docs/recording.md describes each.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "record/frame_store.hpp"
#include "record/recording.hpp"

// Each line is a format, whose own file defines the function `recording_formats::NAME`. A function
// without its line does not compile, and a line without its function does not link.
#define HEADRACE_RECORDING_FORMATS(FORMAT) \
  FORMAT(npy)                              \
  FORMAT(hdf5)                             \
  FORMAT(sigmf)

namespace headrace {

struct RecordingFormat {
  using Create = std::unique_ptr<Recording>(const SaveOptions&, const RecordedStream&);
  using Open = std::unique_ptr<FrameStore>(const ReplayOptions&);

  /// Extensions are in lower case, with their dots. Messages suggest the first.
  RecordingFormat(std::vector<std::string_view> own_extensions, Create& creator)
      : extensions(std::move(own_extensions)), create(&creator) {}

  std::vector<std::string_view> extensions;
  Create* create;
  /// If set, it throws InputError where such a file cannot be written. It runs before the source
  /// opens.
  void (*check)(const SaveOptions&) = nullptr;
  /// If set, it throws InputError if such a file cannot hold the stream. A relay calls it before it
  /// waits for consumers.
  void (*check_stream)(const SaveOptions&, const RecordedStream&) = nullptr;
  /// If it is not set, such files cannot be replayed.
  Open* open = nullptr;
};

namespace recording_formats {
#define HEADRACE_DECLARE(name) RecordingFormat name();
HEADRACE_RECORDING_FORMATS(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
}  // namespace recording_formats

/// The format that the path's extension names. Throws InputError if there is none.
RecordingFormat format_of(const std::filesystem::path& path);
/// Throws InputError if the format of that file cannot hold the stream.
void check_format_holds(const SaveOptions& options, const RecordedStream& stream);

}  // namespace headrace
