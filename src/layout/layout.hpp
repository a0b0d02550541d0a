#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/fragment.hpp"
#include "layout/expression.hpp"
#include "layout/field.hpp"

namespace headrace {

/// The part of a wire format that cannot be declared, such as a checksum.
struct FormatCode {
  std::uint32_t header_bytes = 0;
  /// Why the packet is not valid; null if it is.
  const char* (*check)(Bytes packet) = nullptr;
  /// Completes a header whose declared fields are written.
  void (*seal)(std::span<std::byte> header, std::size_t payload_bytes) = nullptr;
};

/// Where a datagram's bytes belong, as a pipeline file or a preset declares it.
struct LayoutSpec {
  /// Every layout's first two fields. They are not read from the header.
  static constexpr std::size_t kLength = 0;
  static constexpr std::size_t kPort = 1;
  static constexpr std::size_t kBuiltIn = 2;

  struct Accept {
    std::size_t field;
    std::vector<std::uint64_t> values;
  };

  std::vector<Field> fields{Field::of_type("length", 0, "u16le"),
                            Field::of_type("port", 0, "u16le")};
  std::vector<Accept> accept;
  Numbering::Counts counts = Numbering::Counts::frames;
  Expression id;  ///< Of the frame, or of the packet where packets are counted.
  std::uint64_t step = 1;
  std::optional<std::uint64_t> origin;
  std::optional<std::size_t> epoch_field;
  Expression position;
  Expression payload_at;
  std::optional<Expression> payload_size;
  std::uint32_t trailer = 0;
  FormatCode code;
};

enum class Verdict : std::uint8_t {
  fragment,
  filtered,
  too_short,
  failed_check,
  outside_frame,
};

/// Turns datagrams into fragments. It keeps no state, so threads share one.
class Layout {
 public:
  /// Throws InputError if the ids cannot be followed.
  Layout(LayoutSpec spec, std::uint32_t frame_bytes);

  /// Sets the fragment's bytes, id, epoch and position.
  Verdict parse(Bytes datagram, std::uint16_t port, Fragment& fragment) const;
  /// Why `parse` made no fragment of it, with the numbers and the key to change.
  [[nodiscard]] std::string explain(Bytes datagram, std::uint16_t port) const;

  [[nodiscard]] const LayoutSpec& spec() const { return spec_; }
  [[nodiscard]] const Numbering& numbering() const { return numbering_; }
  [[nodiscard]] std::uint32_t frame_bytes() const { return frame_bytes_; }
  /// The bytes that the fields in use reach over.
  [[nodiscard]] std::uint32_t header_bytes() const { return header_bytes_; }

 private:
  struct Reading;

  Verdict read(Bytes datagram, std::uint16_t port, Reading& reading) const;

  LayoutSpec spec_;
  std::uint32_t frame_bytes_;
  Numbering numbering_;
  std::vector<std::size_t> fields_in_use_;
  std::uint32_t header_bytes_;
};

}  // namespace headrace
