// Reads CBOR (RFC 8949) without copying its strings, and without trusting the lengths in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "core/bytes.hpp"

namespace headrace::stream2 {

/// One data item. Its strings point into the bytes that were read.
struct CborItem {
  enum class Kind : std::uint8_t {
    whole,
    negative,
    real,
    boolean,
    null,
    bytes,
    text,
    array,
    map,
    tag
  };

  static constexpr int kDeepest = 48;
  static constexpr std::size_t kMostItems = std::size_t{1} << 18U;

  /// Throws Error unless `encoded` is exactly one item within those limits.
  static CborItem read(Bytes encoded);

  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  [[nodiscard]] bool has_tag(std::uint64_t tag) const { return kind == Kind::tag && number == tag; }
  [[nodiscard]] bool is_array_of(std::size_t count) const {
    return kind == Kind::array && items.size() == count;
  }
  /// The item within any tags.
  [[nodiscard]] const CborItem& untagged() const {
    return kind == Kind::tag ? items.front().untagged() : *this;
  }
  /// The value of a map's key, or null.
  [[nodiscard]] const CborItem* find(std::string_view key) const;
  /// Tags are left out, and a byte string becomes hexadecimal text. An entry of a map is left out
  /// unless its key is text or an integer.
  [[nodiscard]] nlohmann::json json() const;

  Kind kind = Kind::null;
  /// A whole number, a boolean or a tag. A negative integer is -1 less this.
  std::uint64_t number = 0;
  double real = 0;
  Bytes bytes;
  /// An array's items, a map's keys and values in turn, or a tag's content.
  std::vector<CborItem> items;
};

}  // namespace headrace::stream2
