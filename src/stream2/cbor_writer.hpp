#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"

namespace headrace::stream2 {

/// Composes a CBOR message. Byte strings stay where they are until `copy_to`, so that an image is
/// copied once, and may lie in device memory.
class CborWriter {
 public:
  CborWriter& whole(std::uint64_t value);
  CborWriter& real(double value);
  CborWriter& text(std::string_view value);
  CborWriter& bytes(Bytes value);
  /// These three are followed by their content.
  CborWriter& tag(std::uint64_t value);
  CborWriter& array(std::size_t items);
  CborWriter& map(std::size_t entries);
  /// Whatever is nested too deeply for CborItem becomes null.
  CborWriter& json(const nlohmann::json& value, int depth = 0);

  [[nodiscard]] std::size_t size() const { return encoded_.size() + string_bytes_; }
  /// `on_device` says where the byte strings are.
  void copy_to(std::byte* to, bool on_device) const;

 private:
  struct String {
    std::size_t after;
    Bytes bytes;
  };

  template <typename Encode, typename... Value>
  CborWriter& put(Encode encode, Value... value);

  std::vector<unsigned char> encoded_;
  std::vector<String> strings_;
  std::size_t string_bytes_ = 0;
};

}  // namespace headrace::stream2
