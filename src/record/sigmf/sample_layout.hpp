#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"
#include "headrace/types.hpp"

namespace headrace {
struct RecordedStream;
}

namespace headrace::sigmf {

struct StatedSignal;

/// The type of one channel's sample, which SigMF writes as in `ci16_le`.
struct Datatype {
  /// Returns nothing unless SigMF has such a type.
  static std::optional<Datatype> parse(std::string_view name);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::uint64_t bytes() const { return size_of(component) * (complex ? 2 : 1); }

  DType component = DType::uint8;
  bool complex = false;
  bool big_endian = false;
};

/// The index of a kept field.
std::optional<std::size_t> find_field(const StreamInfo& stream, std::string_view name);

/// How a frame maps to samples. A frame has `rows` parts, each with all the sample times of some
/// channels, while a file has all the channels of one time together.
struct SampleLayout {
  /// `fields` are those of the first frame, or empty before that. Throws InputError, with the fix,
  /// if SigMF cannot hold such frames.
  static SampleLayout of(const RecordedStream& stream, const StatedSignal& stated,
                         std::span<const std::uint64_t> fields);

  /// The bytes of one sample time in all channels.
  [[nodiscard]] std::uint64_t step_bytes() const { return channels * datatype.bytes(); }
  [[nodiscard]] std::uint64_t frame_bytes() const { return samples * step_bytes(); }
  /// The samples, as first and count, that have a part in those ranges of a frame of `frame_size`
  /// bytes. They are in order, and neither overlap nor touch.
  [[nodiscard]] std::vector<ByteRange> samples_in(std::span<const ByteRange> ranges,
                                                  std::uint64_t frame_size) const;

  Datatype datatype;
  std::uint64_t channels = 1;
  std::uint64_t samples = 1;
  std::uint64_t rows = 1;
};

/// Transposes each of some matrices, which lie back to back and have items of `item_bytes`.
void transpose(Bytes from, std::uint64_t rows, std::uint64_t columns, std::uint64_t item_bytes,
               std::byte* to);

}  // namespace headrace::sigmf
