#include "record/metadata_reader.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

#include "compute/element.hpp"
#include "core/clock.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kLongestLine = 32 * kMiB;

/// Takes expected pieces off the front of a line.
struct LineCursor {
  bool skip(std::string_view text) {
    if (!rest.starts_with(text)) return false;
    rest.remove_prefix(text.size());
    return true;
  }
  template <typename Number>
  bool take(std::string_view label, Number& number) {
    if (!rest.starts_with(label)) return false;
    const char* const end = rest.data() + rest.size();
    const auto [next, error] = std::from_chars(rest.data() + label.size(), end, number);
    if (error == std::errc{}) rest = {next, end};
    return error == std::errc{};
  }

  std::string_view rest;
};

std::uint32_t small_count_of(const nlohmann::ordered_json& number) {
  const std::uint64_t count = count_of(number);
  if (count > UINT32_MAX) fail("{} is too large", count);
  return static_cast<std::uint32_t>(count);
}

std::vector<StoredEvent> stored_events_of(const nlohmann::ordered_json& list) {
  std::vector<StoredEvent> events;
  for (const auto& object : list) events.push_back(StoredEvent::of(object));
  return events;
}

}  // namespace

template <typename Work>
void MetadataReader::naming_the_line(const Work& work) const try {
  work();
} catch (const std::exception& error) {
  fail("line {} of {} does not describe a frame of it: {:.200}", lines_, name(), error.what());
}

MetadataReader::MetadataReader(const std::filesystem::path& path, const StreamInfo& array,
                               std::optional<std::uint64_t> relay, std::optional<ByteRange> part)
    : file_(path),
      part_(part.value_or(ByteRange{0, file_.size()})),
      contents_{.stream = {array, std::nullopt}} {
  for (bool found = false; !found;) {
    const auto text = next_line();
    if (!text) break;
    naming_the_line([&] {
      const nlohmann::ordered_json line = parse_stored_json(*text);
      if (lines_ == 1) describe(line);
      has_frames_ = lines_ > 1 || line.contains("id") || !line.contains("stream");
      if (!has_frames_) return take_end_of(line);
      found = !relay || count_of(line.at("relay")) == *relay;
      if (found) take_relay_of(line);
    });
  }
  rewind();
}

void MetadataReader::describe(const nlohmann::ordered_json& line) {
  has_checksums_ = line.contains("crc32");
  contents_.has_times = line.contains("time") || line.contains("stream");
  if (!line.contains("stream")) {
    // Without the stages, a frame that was vetoed cannot be told from one that was lost.
    contents_.gaps = FrameStore::Gaps::unknown;
    contents_.warnings.push_back(fmt::format(
        "{} is of release 0.1, so it has no times, and frames that it lacks do not count as lost",
        name()));
    return;
  }
  const StreamInfo array = contents_.stream.info;
  contents_.stream = RecordedStream::of(line.at("stream"));
  StreamInfo& stream = contents_.stream.info;
  // `recv --metadata` describes the stream, whose frames the array holds decompressed.
  if (ends_in_compress(stream.stages)) stream.stages.pop_back();
  if (stored_type_of(stream.dtype) != array.dtype || stream.shape != array.shape)
    fail("it is for another type or shape; delete that file, or set `metadata: none`");
}

/// Relays that differ in their fields, or in marking invalid values, can share a .npy file.
void MetadataReader::take_relay_of(const nlohmann::ordered_json& line) {
  StreamInfo& stream = contents_.stream.info;
  relay_ = count_of(line.at("relay"));
  stream.fields.clear();
  for (const auto& field : line.at("fields").items()) stream.fields.push_back(field.key());
  if (is_integer(stream.dtype)) stream.marks_invalid = line.contains("invalid_value");
  labels_ = MetadataLabels(stream);
  if (!line.contains("invalid_value")) labels_.invalid_value.clear();
}

void MetadataReader::rewind() {
  text_.clear();
  used_ = read_ = lines_ = 0;
  if (!has_frames_) return;
  gaps_at_end_.clear();
  events_at_end_.clear();
}

std::optional<std::string_view> MetadataReader::next_line() {
  std::size_t end = text_.find('\n', used_);
  while (end == std::string::npos && read_ < part_.size) {
    text_.erase(0, std::exchange(used_, 0));
    const std::size_t kept = text_.size();
    if (kept >= kLongestLine)
      fail("line {} of {} is longer than {}", lines_ + 1, name(), format_size(kLongestLine));
    text_.resize(kept + std::min<std::uint64_t>(256 * kKiB, part_.size - read_));
    file_.read_at(part_.offset + read_, std::as_writable_bytes(std::span(text_).subspan(kept)));
    read_ += text_.size() - kept;
    end = text_.find('\n', kept);
  }
  const std::string_view line = std::string_view(text_).substr(used_, end - used_);
  // A writer that is killed may leave a part of a line.
  if (end == std::string::npos && !nlohmann::ordered_json::accept(line)) return std::nullopt;
  used_ = std::min(used_ + line.size() + 1, text_.size());
  ++lines_;
  return line;
}

bool MetadataReader::next(StoredFrame& frame) {
  const auto line = next_line();
  if (!line || !has_frames_) return false;
  if (!match(*line, frame)) naming_the_line([&] { parse(parse_stored_json(*line), frame); });
  return true;
}

/// Reads the usual line, of a complete frame and exactly as Headrace writes it.
bool MetadataReader::match(std::string_view line, StoredFrame& frame) const {
  LineCursor cursor{line};
  FrameInfo& info = frame.info;
  if (!cursor.take(R"({"id":)", info.id) || !cursor.take(R"(,"relay":)", frame.relay) ||
      !cursor.take(R"(,"restarts":)", info.restarts) ||
      !cursor.skip(R"(,"complete":true,"fields":{)"))
    return false;
  for (const std::string& label : labels_.fields) {
    if (!cursor.take(label, info.fields.emplace_back())) return false;
  }
  if (!cursor.skip("}")) return false;
  std::uint64_t values = 0;
  cursor.take(R"(,"values":)", values);
  std::int64_t time = 0;
  if (!cursor.skip(labels_.invalid_value) ||
      (contents_.has_times && !cursor.take(R"(,"time":)", time)))
    return false;
  info.received = Time(Duration(time));
  cursor.take(R"(,"gap":)", frame.gap);
  if (has_checksums_ && !cursor.take(R"(,"crc32":)", frame.place.checksum.emplace())) return false;
  return cursor.rest == "}";
}

void MetadataReader::take_end_of(const nlohmann::ordered_json& line) {
  if (line.contains("gaps_at_end")) {
    gaps_at_end_.clear();
    for (const auto& gap : line.at("gaps_at_end")) gaps_at_end_.push_back(count_of(gap));
  }
  if (line.contains("events_at_end")) events_at_end_ = stored_events_of(line.at("events_at_end"));
}

void MetadataReader::parse(const nlohmann::ordered_json& line, StoredFrame& frame) {
  const StreamInfo& stream = contents_.stream.info;
  take_end_of(line);
  if (line.contains("events")) frame.events = stored_events_of(line.at("events"));
  frame.relay = count_of(line.at("relay"));
  if (frame.relay != relay_) return;
  FrameInfo& info = frame.info;
  info.id = count_of(line.at("id"));
  info.restarts = small_count_of(line.at("restarts"));
  frame.complete = line.at("complete").get<bool>();
  const auto& fields = line.at("fields");
  if (fields.size() != stream.fields.size() ||
      (is_integer(stream.dtype) && line.contains("invalid_value") != stream.marks_invalid))
    fail("its fields or its invalid value differ from those of the lines before");
  info.fields.clear();
  for (const std::string& name : stream.fields) info.fields.push_back(count_of(fields.at(name)));
  if (line.contains("missing")) {
    for (const auto& range : line.at("missing"))
      info.missing.push_back({count_of(range.at(0)), count_of(range.at(1))});
  }
  if (contents_.has_times) {
    if (!line.at("time").is_number_integer()) fail("its time is not a whole number");
    info.received = Time(Duration(line.at("time").get<std::int64_t>()));
  }
  if (line.contains("gap")) frame.gap = count_of(line.at("gap"));
  if (has_checksums_) frame.place.checksum = small_count_of(line.at("crc32"));
  if (line.contains("meta")) line.at("meta").get_to(frame.meta);
}

}  // namespace headrace
