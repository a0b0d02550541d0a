#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace headrace {

class PayloadWriters;
class PixelMasks;

/// The `record` section of a pipeline file, which applies to every file that the relay writes.
/// Copies share the threads and the masks, so that beginning a file starts and computes nothing.
struct RecordOptions {
  /// A JSON object.
  std::string metadata = "{}";
  /// If it is 0, an HDF5 recording is one file.
  std::uint64_t frames_per_file = 0;
  bool nxmx = false;
  /// If it is null, the thread that appends does all the writing.
  std::shared_ptr<PayloadWriters> writers;
  /// It is null without `nxmx`.
  std::shared_ptr<PixelMasks> masks;
};

}  // namespace headrace
