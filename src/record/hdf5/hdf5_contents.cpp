#include "record/hdf5/hdf5_contents.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "compute/element.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/frame_limits.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

nlohmann::ordered_json json_attribute(hid_t file, const char* object, const char* name) {
  return parse_stored_json(text_attribute(file, object, name));
}

std::vector<std::uint64_t> sparse_frame_shape(hid_t file) {
  const Hdf5Handle attribute(
      H5Aopen_by_name(file, "/entry/data", "frame_shape", H5P_DEFAULT, H5P_DEFAULT));
  const hssize_t axes = H5Sget_simple_extent_npoints(Hdf5Handle(H5Aget_space(attribute)));
  std::vector<std::uint64_t> shape(axes > 0 && std::cmp_less_equal(axes, kMaxAxes) ? axes : 0);
  if (shape.empty() || H5Aread(attribute, H5T_NATIVE_UINT64, shape.data()) < 0)
    fail("it is damaged: /entry/data has no valid `frame_shape`");
  return shape;
}

/// HDF5 lists names alphabetically. The order of the addresses is that of the stream's fields.
std::vector<std::string> fields_as_created(hid_t file) {
  std::multimap<std::uint64_t, std::string> by_address;
  const auto add = [](hid_t, const char* name, const H5L_info_t* link, void* all) -> herr_t {
    auto& found = *static_cast<decltype(by_address)*>(all);
    std::uint64_t address = 0;  // Later versions of HDF5 keep it at the start of a token.
    std::memcpy(&address, &link->u, sizeof address);
    found.emplace(address, name);
    return found.size() > kMostStoredFields ? -1 : 0;
  };
  if (H5Literate_by_name(file, "/entry/fields", H5_INDEX_NAME, H5_ITER_INC, nullptr, add,
                         &by_address, H5P_DEFAULT) < 0)
    fail("/entry/fields cannot be read, or has more than {} datasets", kMostStoredFields);
  std::vector<std::string> names;
  for (auto& [address, name] : by_address) names.push_back(std::move(name));
  return names;
}

/// Release 0.1 stored neither the invalid value nor the fact that floats were bfloat16.
void derive_from_stages(const nlohmann::ordered_json& stages, FrameStore::Contents& contents) {
  constexpr std::array<std::string_view, 5> kKeepingType{"scale_offset", "crop", "reshape", "veto",
                                                         "sparsify"};
  StreamInfo& stream = contents.stream.info;
  bool narrow = false;
  contents.gaps = FrameStore::Gaps::where_ids_skip;
  for (const auto& stage : stages) {
    const std::string type = stage.at("type");
    const auto& parameters = stage.at("parameters");
    stream.marks_invalid |=
        type == "jungfrau" ||
        (type == "flat_field" && (parameters.contains("mask") || parameters.contains("flat")));
    if (std::ranges::count(kKeepingType, type) == 0)
      narrow = type == "convert" && parameters.at("dtype") == "bfloat16";
    if (type == "veto" || type == "plugin") contents.gaps = FrameStore::Gaps::unknown;
  }
  if (narrow && stream.dtype == DType::float32) stream.dtype = DType::bfloat16;
  if (contents.gaps == FrameStore::Gaps::unknown) {
    contents.warnings.emplace_back(
        "it has no counts of lost frames, and its stages may have vetoed some, so frames that it "
        "lacks do not count as lost");
  }
}

}  // namespace

std::string text_attribute(hid_t file, const char* object, const char* name) {
  constexpr std::size_t kLongest = 4 * kMiB;
  const Hdf5Handle attribute(H5Aopen_by_name(file, object, name, H5P_DEFAULT, H5P_DEFAULT));
  const Hdf5Handle type(H5Aget_type(attribute));
  char* text = nullptr;
  if (H5Tis_variable_str(type) <= 0 ||
      H5Sget_simple_extent_npoints(Hdf5Handle(H5Aget_space(attribute))) != 1 ||
      H5Aread(attribute, type, static_cast<void*>(&text)) < 0 || text == nullptr)
    fail("{} has no text in `{}`, so it is damaged or not a recording", object, name);
  const std::unique_ptr<char, decltype(&H5free_memory)> owner(text, H5free_memory);
  if (std::strlen(text) > kLongest) fail("`{}` is longer than {}", name, format_size(kLongest));
  return text;
}

bool has_link(hid_t file, const char* name) {
  const htri_t exists = H5Lexists(file, name, H5P_DEFAULT);
  if (exists < 0) fail("it is damaged; HDF5 says: {}", hdf5_cause());
  return exists > 0;
}

FrameStore::Contents read_hdf5_contents(hid_t file, const Hdf5Rows& data) {
  FrameStore::Contents contents;
  StreamInfo& stream = contents.stream.info;
  const bool sparse = has_link(file, "/entry/data/indptr");
  if (sparse) data.require({data.dtype(), {}});
  const std::vector<std::uint64_t> shape = sparse ? sparse_frame_shape(file) : data.row_shape();
  if (has_link(file, "/entry/stream")) {
    contents.stream = RecordedStream::of(json_attribute(file, "/entry/stream", "description"));
    if (stored_type_of(stream.dtype) != data.dtype() || stream.shape != shape)
      fail("it is damaged: its frames do not have the type and shape that it describes");
  } else {
    const nlohmann::ordered_json stages = json_attribute(file, "/entry", "stages");
    stream = {.dtype = data.dtype(),
              .shape = shape,
              .stages = stages_of(stages),
              .fields = fields_as_created(file)};
    derive_from_stages(stages, contents);
    if (is_integer(stream.dtype)) stream.marks_invalid |= H5Aexists(data.id(), "invalid_value") > 0;
  }
  stream.sparse = sparse;
  stream.varies = sparse || ends_in_compress(stream.stages);
  if (sparse && is_compressed(stream)) fail("it is damaged: its frames are sparse and compressed");
  if (stream.fields.size() > kMostStoredFields)
    fail("a frame may have {} fields at most", kMostStoredFields);
  return contents;
}

}  // namespace headrace
