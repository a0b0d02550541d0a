#include "stream2/cbor_writer.hpp"

#include <cbor.h>

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "memory/copy.hpp"
#include "stream2/cbor_item.hpp"

namespace headrace::stream2 {

template <typename Encode, typename... Value>
CborWriter& CborWriter::put(Encode encode, Value... value) {
  std::array<unsigned char, 9> head{};
  const std::size_t size = encode(value..., head.data(), head.size());
  encoded_.insert(encoded_.end(), head.data(), head.data() + size);
  return *this;
}

CborWriter& CborWriter::whole(std::uint64_t value) { return put(cbor_encode_uint, value); }
CborWriter& CborWriter::real(double value) { return put(cbor_encode_double, value); }
CborWriter& CborWriter::tag(std::uint64_t value) { return put(cbor_encode_tag, value); }
CborWriter& CborWriter::array(std::size_t items) { return put(cbor_encode_array_start, items); }
CborWriter& CborWriter::map(std::size_t entries) { return put(cbor_encode_map_start, entries); }

CborWriter& CborWriter::text(std::string_view value) {
  put(cbor_encode_string_start, value.size());
  encoded_.insert(encoded_.end(), value.begin(), value.end());
  return *this;
}

CborWriter& CborWriter::bytes(Bytes value) {
  put(cbor_encode_bytestring_start, value.size());
  strings_.push_back({encoded_.size(), value});
  string_bytes_ += value.size();
  return *this;
}

CborWriter& CborWriter::json(const nlohmann::json& value, int depth) {
  // A message's own tag and maps lie around the value.
  constexpr int kDeepest = CborItem::kDeepest - 4;
  if (value.is_boolean()) return put(cbor_encode_bool, value.get<bool>());
  if (value.is_string()) return text(value.get_ref<const std::string&>());
  if (value.is_number_float()) return real(value);
  if (value.is_number_unsigned()) return whole(value);
  if (value.is_number_integer()) {
    const std::int64_t number = value;
    return number >= 0 ? whole(value)
                       : put(cbor_encode_negint, static_cast<std::uint64_t>(-1 - number));
  }
  if (!value.is_structured() || depth >= kDeepest) return put(cbor_encode_null);
  value.is_object() ? map(value.size()) : array(value.size());
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (value.is_object()) text(item.key());
    json(*item, depth + 1);
  }
  return *this;
}

void CborWriter::copy_to(std::byte* to, bool on_device) const {
  std::size_t done = 0;
  for (const auto& [after, string] : strings_) {
    std::memcpy(to, encoded_.data() + done, after - done);
    to += after - done;
    done = after;
    copy_bytes(to, string, on_device);
    to += string.size();
  }
  std::memcpy(to, encoded_.data() + done, encoded_.size() - done);
}

}  // namespace headrace::stream2
