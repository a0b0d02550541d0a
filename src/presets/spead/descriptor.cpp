#include "presets/spead/descriptor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/frame_limits.hpp"
#include "presets/spead/spead_header.hpp"

namespace headrace::spead {
namespace {

enum DescriptorPart : std::uint8_t {
  kName = 0x10,
  kDescription,
  kShape,
  kFormat,
  kDescribedItem,
  kNumpyHeader
};

struct NumpyType {
  char kind;
  DType dtype;
};
constexpr std::array<NumpyType, 14> kNumpyTypes{{{'u', DType::uint8},
                                                 {'i', DType::int8},
                                                 {'u', DType::uint16},
                                                 {'i', DType::int16},
                                                 {'u', DType::uint32},
                                                 {'i', DType::int32},
                                                 {'u', DType::uint64},
                                                 {'i', DType::int64},
                                                 {'f', DType::float16},
                                                 {'f', DType::float32},
                                                 {'f', DType::float64},
                                                 {'c', DType::complex64},
                                                 {'c', DType::complex128},
                                                 {'u', DType::bfloat16}}};  // NumPy lacks it.

std::uint64_t big_number(Bytes bytes) {
  std::uint64_t number = 0;
  for (const std::byte byte : bytes) number = number << 8U | std::to_integer<std::uint64_t>(byte);
  return number;
}

void skip_any_of(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

std::optional<std::uint64_t> take_number(std::string_view& text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return number;
}

/// The text from a key's value on, in a Python dictionary.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const std::size_t at = dictionary.find(key);
  if (at == std::string_view::npos) return {};
  dictionary.remove_prefix(at + key.size());
  skip_any_of(dictionary, "'\": ");
  return dictionary;
}

/// Reads a text such as `{'descr': '>i2', 'fortran_order': False, 'shape': (4, 2)}`.
bool read_numpy_header(std::string_view header, Descriptor& descriptor) {
  constexpr std::uint64_t kLargestElement = 16;
  std::string_view type = value_of(header, "descr");
  descriptor.big_endian = type.starts_with('>');
  skip_any_of(type, "<>|=");
  if (type.empty()) return false;
  descriptor.kind = type.front();
  type.remove_prefix(1);
  const auto bytes = take_number(type);
  if (!bytes || *bytes > kLargestElement) return false;
  descriptor.bits = static_cast<std::uint32_t>(8 * *bytes);

  std::string_view shape = value_of(header, "shape");
  if (!shape.starts_with('(')) return false;
  // Python 2 may write an `L` after a number.
  for (skip_any_of(shape, "( "); !shape.starts_with(')'); skip_any_of(shape, "L, ")) {
    const auto length = take_number(shape);
    if (!length || *length == 0) return false;
    descriptor.shape.push_back(*length);
  }
  if (value_of(header, "fortran_order").starts_with("True")) std::ranges::reverse(descriptor.shape);
  return true;
}

/// Reads SPEAD's own notation, whose numbers are always big-endian. An axis is a flag and a length
/// as wide as an address. A field of the format is a letter and a count of bits as wide as an id.
bool read_format_and_shape(Bytes format, Bytes shape, std::size_t address_bytes,
                           Descriptor& descriptor) {
  constexpr std::uint64_t kMostBits = 64;
  const std::size_t axis_bytes = 1 + address_bytes;
  const std::size_t field_bytes = 1 + kItemBytes - address_bytes;
  if (format.empty() || format.size() % field_bytes != 0 || shape.size() % axis_bytes != 0)
    return false;
  for (; !shape.empty(); shape = shape.subspan(axis_bytes)) {
    const bool varies = shape.front() != std::byte{};
    const std::uint64_t length = big_number(shape.subspan(1, address_bytes));
    if (!varies && length == 0) return false;
    descriptor.shape.push_back(varies ? 0 : length);
  }
  // Fields that are all alike, such as a real and an imaginary part, make one more axis.
  if (!std::ranges::equal(format.subspan(field_bytes), format.first(format.size() - field_bytes)))
    return false;
  if (format.size() > field_bytes) descriptor.shape.push_back(format.size() / field_bytes);
  const std::uint64_t bits = big_number(format.subspan(1, field_bytes - 1));
  descriptor.kind = std::to_integer<char>(format.front());
  descriptor.bits = static_cast<std::uint32_t>(bits);
  return bits <= kMostBits && descriptor.kind != 'c';  // Here a `c` is a character.
}

struct Part {
  std::uint64_t id;
  Bytes value;
};

Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Makes a heap of one packet.
std::vector<std::byte> heap_of(std::uint64_t counter, std::optional<std::uint64_t> described_item,
                               std::initializer_list<Part> parts) {
  std::uint64_t length = 0;
  for (const Part& part : parts) length += part.value.size();
  std::vector<std::byte> packet;
  const auto put = [&](std::uint64_t id, std::uint64_t value) {
    packet.resize(packet.size() + kItemBytes);
    store_item(&packet[packet.size() - kItemBytes], id, value);
  };
  put(kMagic, kFlavour << 32U | (4 + parts.size() + (described_item ? 1 : 0)));
  put(kImmediate | kCounter, counter);
  put(kImmediate | kHeapLength, length);
  put(kImmediate | kHeapOffset, 0);
  put(kImmediate | kPayloadLength, length);
  if (described_item) put(kImmediate | kDescribedItem, *described_item);
  std::uint64_t at = 0;
  for (const Part& part : parts) put(part.id, std::exchange(at, at + part.value.size()));
  for (const Part& part : parts) packet.insert(packet.end(), part.value.begin(), part.value.end());
  return packet;
}

}  // namespace

ArrayType ArrayType::part(std::uint64_t bytes) const {
  if (bytes % size_of(dtype) != 0) return {DType::uint8, false, {bytes}};
  ArrayType result{dtype, big_endian, {}};
  std::uint64_t left = bytes / size_of(dtype);
  for (auto length = shape.rbegin(); length != shape.rend() && left % *length == 0; ++length) {
    result.shape.insert(result.shape.begin(), *length);
    left /= *length;
  }
  if (left > 1 || result.shape.empty()) result.shape.insert(result.shape.begin(), left);
  return result;
}

std::string ArrayType::text() const {
  const char* const order = big_endian ? "big-endian " : "little-endian ";
  return fmt::format("[{}] {}{}", fmt::join(shape, ", "), size_of(dtype) > 1 ? order : "",
                     name_of(dtype));
}

std::optional<Descriptor> Descriptor::parse(Bytes packet) {
  const auto header = Header::of(packet);
  if (!header || header->count() > kMaxItems) return std::nullopt;
  const auto item = header->immediate(kDescribedItem);
  const auto length = header->immediate(kPayloadLength);
  if (!item || !length || *length > packet.size() - header->bytes()) return std::nullopt;
  const Bytes payload = packet.subspan(header->bytes(), *length);
  const auto part = [&](DescriptorPart id) {
    const Extent extent = header->data(id, *length);
    return extent.start + extent.size <= *length ? payload.subspan(extent.start, extent.size)
                                                 : Bytes();
  };
  Descriptor descriptor{.item = *item};
  const Bytes numpy = part(kNumpyHeader);
  const bool read =
      numpy.empty()
          ? read_format_and_shape(part(kFormat), part(kShape), header->address_bytes(), descriptor)
          : read_numpy_header({reinterpret_cast<const char*>(numpy.data()), numpy.size()},
                              descriptor);
  if (descriptor.kind == 'b') descriptor.kind = 'u';  // A boolean.
  const bool numbers = std::string_view("uifc").find(descriptor.kind) != std::string_view::npos;
  if (!read || !numbers || descriptor.bits == 0 || descriptor.shape.size() > kMaxAxes ||
      std::ranges::count(descriptor.shape, 0) > 1) {
    return std::nullopt;
  }
  return descriptor;
}

std::optional<ArrayType> Descriptor::array(std::uint64_t item_bytes) const {
  const auto* const type = std::ranges::find_if(kNumpyTypes, [&](const NumpyType& one) {
    return one.kind == kind && 8 * size_of(one.dtype) == bits;
  });
  if (type == kNumpyTypes.end() || item_bytes == 0 || item_bytes % (bits / 8) != 0)
    return std::nullopt;
  ArrayType array{type->dtype, big_endian && bits > 8, shape};
  std::uint64_t left = item_bytes / (bits / 8);
  for (const std::uint64_t length : shape) {
    if (length == 0) continue;
    if (left % length != 0) return std::nullopt;
    left /= length;
  }
  if (const auto varying = std::ranges::find(array.shape, 0); varying != array.shape.end())
    *varying = std::exchange(left, 1);
  if (array.shape.empty()) array.shape = {1};
  return left == 1 ? std::optional(array) : std::nullopt;
}

std::vector<std::byte> describe_array(std::uint64_t item, std::string_view name,
                                      const ArrayType& type) {
  const std::string numpy = fmt::format(
      "{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({},)}}", type.big_endian ? '>' : '<',
      std::ranges::find(kNumpyTypes, type.dtype, &NumpyType::dtype)->kind, size_of(type.dtype),
      fmt::join(type.shape, ", "));
  constexpr std::size_t kAxisBytes = 7;
  std::vector<std::byte> shape;
  for (const std::uint64_t length : type.shape) {
    std::array<std::byte, kItemBytes> word{};
    store_item(word.data(), 0, length);
    shape.insert(shape.end(), word.end() - kAxisBytes, word.end());
  }
  return heap_of(1, item,
                 {{kName, bytes_of(name)},
                  {kDescription, {}},
                  {kFormat, {}},
                  {kShape, shape},
                  {kNumpyHeader, bytes_of(numpy)}});
}

std::vector<std::byte> describe_immediate(std::uint64_t item, std::string_view name) {
  constexpr std::array kUnsigned48{std::byte{'u'}, std::byte{0}, std::byte{48}};
  return heap_of(
      1, item, {{kName, bytes_of(name)}, {kDescription, {}}, {kShape, {}}, {kFormat, kUnsigned48}});
}

std::vector<std::byte> descriptor_heap(std::uint64_t counter, Bytes descriptor) {
  return heap_of(counter, std::nullopt, {{kDescriptor, descriptor}});
}

}  // namespace headrace::spead
