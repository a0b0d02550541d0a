// Turns the frames of an EDF file into the planes of an array.
#include <algorithm>
#include <array>
#include <fstream>

#include "arrays/edf_header.hpp"
#include "arrays/readers.hpp"
#include "compute/cpu/apply.hpp"
#include "core/frame_limits.hpp"
#include "core/names.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

/// The names of each type, in lower case and between spaces. A `long` has 32 bits, as in fabio.
constexpr std::array<std::pair<DType, std::string_view>, 10> kEdfTypes{{
    {DType::uint8, " unsignedbyte unsigned8 "},
    {DType::int8, " signedbyte signed8 "},
    {DType::uint16, " unsignedshort unsigned16 unsignedshortinteger "},
    {DType::int16, " signedshort signed16 "},
    {DType::uint32, " unsignedinteger unsigned32 unsignedlong "},
    {DType::int32, " signedinteger signed32 signedlong "},
    {DType::uint64, " unsigned64 "},
    {DType::int64, " signed64 "},
    {DType::float32, " floatvalue float floatieee32 float32 "},
    {DType::float64, " doublevalue double floatieee64 doubleieee64 "},
}};

std::string required_entry(const EdfHeader& header, const std::string& name, const char* key) {
  const std::optional<std::string> value = header.text(key);
  if (!value) reject("{} has a header without `{}`; save it again with fabio", name, key);
  return *value;
}

ArrayType frame_type(const EdfHeader& header, const std::string& name) {
  const std::string written = required_entry(header, name, "DataType");
  const std::string wanted = " " + lower_case(written) + " ";
  const auto* const known = std::ranges::find_if(
      kEdfTypes, [&](const auto& type) { return type.second.find(wanted) != std::string::npos; });
  // QuadrupleValue is not known either, since its bits depend on the machine that wrote it.
  if (known == kEdfTypes.end()) {
    reject(
        "{} has `DataType = {:.40}`, which cannot be read; save it as float64 or an integer type",
        name, written);
  }
  required_entry(header, name, "Dim_1");
  ArrayType type{known->first, {}};
  // The first dimension varies fastest.
  while (const auto length = header.count(fmt::format("Dim_{}", type.shape.size() + 1))) {
    if (*length == 0) reject("{} has a frame without pixels; save it again", name);
    if (type.shape.size() == kMaxAxes)
      reject("{} has more than {} dimensions; save it with fewer", name, kMaxAxes);
    type.shape.insert(type.shape.begin(), *length);
  }
  return type;
}

bool is_big_endian(const EdfHeader& header, const std::string& name, DType dtype) {
  if (size_of(dtype) == 1) return false;
  const std::string order = required_entry(header, name, "ByteOrder");
  if (lower_case(order) == "highbytefirst") return true;
  if (lower_case(order) == "lowbytefirst") return false;
  reject("{} has `ByteOrder = {:.40}`; it must be LowByteFirst or HighByteFirst", name, order);
}

/// Refuses the entries under which the bytes behind the header are not simply the frame's values.
void require_plain_values(const EdfHeader& header, const std::string& name) {
  const auto require = [&](const char* key, auto is_plain) {
    if (const auto value = header.text(key); value && !is_plain(lower_case(*value))) {
      reject("{} has `{} = {:.40}`, which Headrace does not read; save the values alone, as .npy",
             name, key, *value);
    }
  };
  using Text = const std::string&;
  require("Compression", [](Text value) { return value.starts_with("no"); });
  require("EDF_BinaryFileName", [](Text) { return false; });
  require("DataRasterConfiguration", [](Text value) { return value == "1"; });
  require("DataValueOffset",
          [](Text value) { return value.find_first_not_of("+-0.") == std::string::npos; });
}

std::optional<std::uint64_t> stated_bytes(const EdfHeader& header) {
  const std::optional<std::uint64_t> bytes = header.count("EDF_BinarySize");
  return bytes ? bytes : header.count("Size");
}

/// A general header has no values of its own, and gives defaults to the frames.
bool is_general(const EdfHeader& header) {
  return header.text("EDF_DataFormatVersion") && !header.text("EDF_DataBlockID") &&
         stated_bytes(header).value_or(0) == 0;
}

/// Returns how far the next header is. The values may be padded, but twice as many bytes as they
/// need would mean that they have another type.
std::uint64_t stored_bytes(const EdfHeader& header, const std::string& name,
                           const ArrayType& type) {
  const std::uint64_t needed = type.size_bytes();
  const std::uint64_t stated = stated_bytes(header).value_or(needed);
  if (stated < needed || stated >= 2 * needed) {
    reject("{} gives a frame {} bytes, but {} {} takes {}; save it again with fabio", name, stated,
           shape_text(type.shape), name_of(type.dtype), needed);
  }
  return stated;
}

std::vector<std::byte> read_edf_frames(const std::filesystem::path& path,
                                       const std::vector<RawLayout>& frames, std::size_t each) {
  std::vector<std::byte> bytes(frames.size() * each);
  std::ifstream file(path, std::ios::binary);
  std::byte* to = bytes.data();
  for (const RawLayout& frame : frames) {
    file.seekg(static_cast<std::streamoff>(frame.offset));
    if (!file.read(reinterpret_cast<char*>(to), static_cast<std::streamsize>(each)))
      reject("{} changed while it was read; try again once it is written", path.string());
    apply(Transform::of(frame.dtype, frame.big_endian, {}), to, to, each);
    to += each;
  }
  return bytes;
}

}  // namespace

StoredArray open_edf(const std::filesystem::path& path) {
  const std::string name = path.string();
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) reject("cannot read {}: {}", name, errno_text());
  const auto position = [&] { return static_cast<std::uint64_t>(std::streamoff(file.tellg())); };
  const std::uint64_t file_bytes = position();
  file.seekg(0);

  std::optional<EdfHeader> general;
  std::vector<RawLayout> frames;
  ArrayType first;
  ArrayType all;
  while (std::optional<EdfHeader> header = EdfHeader::read(file, name)) {
    if (frames.empty() && !general && is_general(*header)) {
      general = std::move(header);
      continue;
    }
    if (general) header->inherit(*general);
    require_plain_values(*header, name);
    const ArrayType type = frame_type(*header, name);
    if (frames.empty()) first = type;
    if (type != first) {
      reject("{} has a frame of {} {} after one of {} {}; save frames of one shape and type", name,
             shape_text(type.shape), name_of(type.dtype), shape_text(first.shape),
             name_of(first.dtype));
    }
    if (frames.size() == kMaxImagePlanes)
      reject("{} has more than {} frames; save fewer", name, format_count(kMaxImagePlanes));
    all = stack_of(name, frames.size() + 1, type);
    frames.push_back({type.dtype, is_big_endian(*header, name, type.dtype), position()});
    const std::uint64_t end = frames.back().offset + stored_bytes(*header, name, type);
    if (end > file_bytes)
      reject("{} is cut short: it has {} bytes of {}; copy it again", name, file_bytes, end);
    file.seekg(static_cast<std::streamoff>(end));
  }
  if (frames.empty()) reject("{} has no frames; copy or save it again", name);
  return {name, all, false, [=] { return read_edf_frames(path, frames, first.size_bytes()); }};
}

}  // namespace headrace
