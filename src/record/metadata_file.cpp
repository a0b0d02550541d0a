#include "record/metadata_file.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "core/invalid_value.hpp"
#include "core/json_text.hpp"
#include "record/locked_file.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

std::string json_string(std::string_view text) { return json_text(nlohmann::ordered_json(text)); }

class LineWriter {
 public:
  explicit LineWriter(std::size_t lines) { text_.reserve(128 * lines); }

  void add(std::string_view text) { text_.append(text); }
  template <typename Number>
  void add(std::string_view label, Number number) {
    add(label);
    const fmt::format_int digits(number);
    add({digits.data(), digits.size()});
  }
  void add_missing(const std::vector<ByteRange>& ranges) {
    for (const ByteRange& range : ranges) {
      add(&range == ranges.data() ? R"(,"missing":[[)" : "],[", range.offset);
      add(",", range.size);
    }
    if (!ranges.empty()) add("]]");
  }
  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  std::string text_;
};

}  // namespace

MetadataLabels::MetadataLabels(const StreamInfo& stream) {
  for (const std::string& name : stream.fields)
    fields.push_back((fields.empty() ? "" : ",") + json_string(name) + ":");
  if (!has_invalid_value(stream)) return;
  // JSON has no NaN, so that is given as the text which most languages can read as a number.
  std::string value = R"("NaN")";
  if (is_integer(stream.dtype))
    with_integer_type(stream.dtype, [&]<typename T>(T) { value = std::to_string(+kInvalid<T>); });
  invalid_value = R"(,"invalid_value":)" + value;
}

std::string metadata_lines(const RecordedBatch& batch, const RecordedStream* described,
                           std::span<const std::uint32_t> checksums, std::string_view events) {
  const MetadataLabels labels(batch.stream);
  LineWriter line(batch.frames.size());
  for (std::size_t i = 0; i < batch.frames.size(); ++i) {
    const FrameInfo& frame = batch.frames[i];
    line.add(R"({"id":)", frame.id);
    line.add(R"(,"relay":)", batch.relay);
    line.add(R"(,"restarts":)", frame.restarts);
    line.add(frame.complete() ? R"(,"complete":true,"fields":{)"
                              : R"(,"complete":false,"fields":{)");
    for (std::size_t k = 0; k < labels.fields.size(); ++k)
      line.add(labels.fields[k], frame.fields.at(k));
    line.add("}");
    line.add_missing(frame.missing);
    if (batch.stream.sparse) line.add(R"(,"values":)", frame.parts.front().type.shape.front());
    line.add(labels.invalid_value);
    line.add(R"(,"time":)", frame.received.time_since_epoch().count());
    if (batch.gaps[i] > 0) line.add(R"(,"gap":)", batch.gaps[i]);
    if (!checksums.empty()) line.add(R"(,"crc32":)", checksums[i]);
    if (const auto meta = meta_of_frame(batch.meta, i, batch.frames.size()); !meta.empty())
      line.add(R"(,"meta":)" + json_string(meta));
    if (i == 0 && described != nullptr) line.add(R"(,"stream":)" + described->json());
    if (i == 0 && !events.empty()) line.add(fmt::format(R"(,"events":[{}])", events));
    line.add("}\n");
  }
  return line.take();
}

MetadataFile::MetadataFile(std::filesystem::path path, bool force) : path_(std::move(path)) {
  if (std::error_code ignored; std::filesystem::is_regular_file(path_, ignored)) {
    if (!force && !std::filesystem::is_empty(path_, ignored))
      reject("{} exists; choose another name, or add --force", path_.string());
    OutputFile::check_unused(path_);
  }
  file_.open(path_);
  if (!file_) reject("cannot write {}: {}", path_.string(), errno_text());
}

void MetadataFile::append(const RecordedBatch& batch, const std::optional<StreamOrigin>& origin) {
  std::optional<RecordedStream> described;
  if (!std::exchange(begun_, true)) described = {batch.stream, origin};
  file_ << metadata_lines(batch, described ? &*described : nullptr);
  if (!file_.flush()) fail("cannot write {}: {}", path_.string(), errno_text());
}

}  // namespace headrace
