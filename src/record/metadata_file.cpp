#include "record/metadata_file.hpp"

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_text.hpp"

namespace headrace {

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
    file_ << json_text(line) << '\n';
  }
  if (!file_.flush()) fail("cannot write {}: {}", path_.string(), errno_text());
}

}  // namespace headrace
