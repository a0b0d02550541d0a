#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/export.h"

namespace headrace {

/// Element types, by NumPy's names. Frames always reach consumers little-endian.
enum class DType : std::uint8_t {
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  float32,
  float64,
  complex64,
  complex128,
  bfloat16,  ///< The high half of a float32.
  /// One byte, 0 or 1. Only publishers have it. A consumer of release 0.1 gets it as `uint8`.
  boolean,
};

enum class MemoryKind : std::uint8_t {
  automatic,  ///< `device` on a discrete GPU, `pinned` on an integrated one, `host` without one.
  host,
  pinned,  ///< Host memory that kernels can read at the same address.
  device,
};

HEADRACE_API std::string_view name_of(DType dtype);
HEADRACE_API std::string_view name_of(MemoryKind kind);
HEADRACE_API std::size_t size_of(DType dtype);

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  bool operator==(const ByteRange&) const = default;
};

struct ArrayType {
  DType dtype = DType::uint8;
  std::vector<std::uint64_t> shape;  ///< In row-major order. It is empty for a scalar.

  [[nodiscard]] HEADRACE_API std::size_t size_bytes() const;
  bool operator==(const ArrayType&) const = default;
};

/// A view of a dense array.
struct Array {
  const void* data = nullptr;
  ArrayType type;
  MemoryKind memory = MemoryKind::host;
};

/// One array of a message.
struct Part {
  std::uint64_t offset = 0;  ///< From the start of its frame.
  ArrayType type;

  bool operator==(const Part&) const = default;
};

/// A frame's metadata.
struct FrameInfo {
  /// The sender's frame number, unwrapped to 64 bits. It keeps rising until the sender or the relay
  /// restarts.
  std::uint64_t id = 0;
  /// How often the sender had restarted before this frame.
  std::uint32_t restarts = 0;
  /// When the frame's first packet was received. For a capture, it is that packet's timestamp.
  std::chrono::sys_time<std::chrono::nanoseconds> received;
  std::uint64_t size = 0;
  /// The arrays of a message. It is empty unless `StreamInfo::varies`.
  std::vector<Part> parts;
  /// The byte ranges that lost packets affected, in order and widened to whole elements. They read
  /// as zero, or as invalid values if a stage marks those (see docs/stages.md). For a sparse frame,
  /// the ranges refer to the dense frame. An empty range stands for losses that were cropped away.
  std::vector<ByteRange> missing;
  /// The values of the header fields that `StreamInfo::fields` names. They come from the received
  /// packet with the lowest position in the frame.
  std::vector<std::uint64_t> fields;

  [[nodiscard]] bool complete() const { return missing.empty(); }
  bool operator==(const FrameInfo&) const = default;
};

/// One step of the relay's processing.
struct StageInfo {
  std::string type;
  std::string parameters;  ///< A JSON object.

  bool operator==(const StageInfo&) const = default;
};

/// What a relay announces to each consumer that connects.
struct StreamInfo {
  DType dtype = DType::uint8;
  std::vector<std::uint64_t> shape;
  std::vector<StageInfo> stages;
  /// A JSON object that describes where the test pattern of `headrace send` lies in this stream. It
  /// is empty if `send` cannot produce the stream's layout.
  std::string test_pattern;
  /// Whether each frame is a message with parts of its own. If so, `dtype` and `shape` are unused,
  /// unless the stream is `sparse`.
  bool varies = false;
  /// The names of the header fields that each frame carries.
  std::vector<std::string> fields;
  /// Whether each frame is a row of a CSR matrix. Such a stream also `varies`. A frame has two
  /// parts: rising uint32 indices into a flattened frame of `shape`, and the values at those
  /// indices, of `dtype`.
  bool sparse = false;
  /// Whether some values may be marked invalid. The mark is NaN, a signed type's lowest value or an
  /// unsigned type's highest.
  bool marks_invalid = false;

  /// The size of each frame, or 0 if the stream varies.
  [[nodiscard]] HEADRACE_API std::size_t frame_bytes() const;
  bool operator==(const StreamInfo&) const = default;
};

}  // namespace headrace
