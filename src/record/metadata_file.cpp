#include "record/metadata_file.hpp"

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_text.hpp"
#include "record/invalid_value.hpp"

namespace headrace {
namespace {

/// JSON has no NaN, so that is given as the text which most languages can read as a number.
nlohmann::ordered_json invalid_value_json(DType dtype) {
  nlohmann::ordered_json value = "NaN";
  if (is_integer(dtype)) with_integer_type(dtype, [&]<typename T>(T) { value = +kInvalid<T>; });
  return value;
}

}  // namespace

MetadataFile::MetadataFile(std::filesystem::path path, bool force) : path_(std::move(path)) {
  std::error_code ignored;
  if (!force && std::filesystem::is_regular_file(path_, ignored) &&
      !std::filesystem::is_empty(path_, ignored))
    reject("{} exists; choose another name, or add --force", path_.string());
  file_.open(path_);
  if (!file_) reject("cannot write {}: {}", path_.string(), errno_text());
}

void MetadataFile::append(std::span<const FrameInfo> frames, const StreamInfo& stream,
                          std::size_t relay) {
  using Json = nlohmann::ordered_json;
  const Json invalid = has_invalid_value(stream) ? invalid_value_json(stream.dtype) : Json();
  for (const FrameInfo& frame : frames) {
    Json fields = Json::object();
    for (std::size_t i = 0; i < frame.fields.size(); ++i)
      fields[stream.fields[i]] = frame.fields[i];
    Json line{{"id", frame.id},
              {"relay", relay},
              {"restarts", frame.restarts},
              {"complete", frame.complete()},
              {"fields", fields}};
    for (const ByteRange& range : frame.missing)
      line["missing"].push_back({range.offset, range.size});
    if (stream.sparse) line["values"] = frame.parts.front().type.shape.front();
    if (!invalid.is_null()) line["invalid_value"] = invalid;
    file_ << json_text(line) << '\n';
  }
  if (!file_.flush()) fail("cannot write {}: {}", path_.string(), errno_text());
}

}  // namespace headrace
