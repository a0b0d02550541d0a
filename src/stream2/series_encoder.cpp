#include "stream2/series_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "core/compressed_frame.hpp"
#include "core/datetime.hpp"
#include "stream2/start_fields.hpp"

namespace headrace::stream2 {
namespace {

std::string random_unique_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

/// Makes the fields that describe one exposure describe a sum of them.
void merge_exposures(nlohmann::json& fields, const MergedExposures& merged) {
  const auto scale = [](nlohmann::json& object, const char* key, double factor) {
    if (object.contains(key) && object[key].is_number())
      object[key] = object[key].get<double>() * factor;
  };
  scale(fields, "count_time", merged.summed);
  scale(fields, "frame_time", merged.spanned);
  if (!fields.contains("goniometer")) return;
  for (nlohmann::json& axis : fields["goniometer"]) scale(axis, "increment", merged.spanned);
}

}  // namespace

SeriesEncoder::SeriesEncoder(StreamInfo stream, std::string start)
    : stream_(std::move(stream)),
      merged_(MergedExposures::of(stream_.stages)),
      own_fields_(std::move(start)) {
  for (std::size_t i = 0; i < kFieldNames.size(); ++i) {
    const auto found = std::ranges::find(stream_.fields, kFieldNames.at(i));
    if (found != stream_.fields.end()) field_indices_.at(i) = found - stream_.fields.begin();
  }
  from_stream2_ = std::ranges::count(field_indices_, std::optional<std::size_t>()) == 0;
}

nlohmann::json SeriesEncoder::start_fields(const AcquisitionInfo& acquisition) const {
  const auto metadata = nlohmann::json::parse(acquisition.metadata);
  // A detector's own start message is passed on whole. Other metadata is the user's.
  const bool is_start = from_stream2_ && metadata.contains("series_id");
  const std::vector<std::string_view> known = start_field_names();
  nlohmann::json fields = nlohmann::json::object();
  if (!is_start && !metadata.empty()) fields["user_data"] = metadata;
  for (const auto& [name, value] : metadata.items()) {
    if (const auto typed = as_start_field(name, value)) {
      fields[name] = *typed;
    } else if (is_start && std::ranges::count(known, name) == 0) {
      fields[name] = value;
    }
  }
  return fields;
}

void SeriesEncoder::divide_into_channels(nlohmann::json& fields) {
  const std::vector<std::uint64_t>& shape = stream_.shape;
  channels_ = fields.value("channels", std::vector<std::string>());
  // A chunk cannot be divided without decompressing it.
  const bool divided = shape.size() == 3 && shape[0] == channels_.size() && !is_compressed(stream_);
  if (!divided && channels_.size() != 1) channels_ = {"threshold_1"};
  fields["channels"] = channels_;
  const std::uint64_t columns = shape.empty() ? 1 : shape.back();
  const std::uint64_t pixels = ArrayType{DType::uint8, shape}.size_bytes() / channels_.size();
  channel_type_ = {stream_.dtype, {pixels / columns, columns}};
}

void SeriesEncoder::begin(const AcquisitionInfo& acquisition) {
  nlohmann::json fields = start_fields(acquisition);
  const auto own = nlohmann::json::parse(own_fields_);
  if (own.contains("channels")) fields.emplace("channels", own["channels"]);
  divide_into_channels(fields);
  drop_stale_fields(fields, channel_type_, stream_.stages);
  for (const auto& [name, value] : own.items()) fields.emplace(name, value);
  merge_exposures(fields, merged_);

  series_ = {fields.value("series_id", series_.id + 1),
             fields.value("series_unique_id", random_unique_id())};
  const double count_time = std::clamp(fields.value("count_time", 0.0), 0.0, 1e9);
  count_time_ = static_cast<std::uint64_t>(std::llround(count_time * 1e9));
  date_.reset();
  const std::string armed = fields.value("arm_date", datetime_text(now()));
  for (const char* key : {"type", "series_id", "series_unique_id", "arm_date"}) fields.erase(key);
  fields["image_dtype"] = name_of(stream_.dtype);
  fields["image_size_y"] = channel_type_.shape[0];
  fields["image_size_x"] = channel_type_.shape[1];
  fields["number_of_images"] =
      merged_.spanned == 1 ? acquisition.frames
                           : static_cast<std::uint64_t>(std::ceil(
                                 static_cast<double>(acquisition.frames) / merged_.spanned));

  start_ = head("start", fields.size() + 1);
  start_.text("arm_date").tag(kDateTag).text(armed);
  for (const auto& [name, value] : fields.items()) start_.text(name).json(value);
}

void SeriesEncoder::begin_outside_acquisition(const FrameInfo& first) {
  // The rest of a detector's series keeps its number, since the next number is the next series'.
  AcquisitionInfo none;
  if (from_stream2_) none.metadata = fmt::format(R"({{"series_id":{}}})", field(first, kSeriesId));
  begin(none);
}

CborWriter SeriesEncoder::head(std::string_view type, std::size_t other_fields) const {
  CborWriter message;
  // DECTRIS's own parser needs this tag, and the type as the first field.
  message.tag(kSelfDescribedTag).map(3 + other_fields).text("type").text(type);
  message.text("series_id").whole(series_.id).text("series_unique_id").text(series_.unique_id);
  return message;
}

CborWriter SeriesEncoder::end() const { return head("end", 0); }

std::uint64_t SeriesEncoder::field(const FrameInfo& frame, Field which) const {
  const std::size_t index = field_indices_.at(which).value_or(SIZE_MAX);
  return index < frame.fields.size() ? frame.fields[index] : kUnknownTime;
}

SeriesEncoder::Exposure SeriesEncoder::time_exposure(const FrameInfo& frame) {
  constexpr std::uint64_t kLatestSecond = 7'000'000'000;
  Time time = frame.received;
  if (const std::uint64_t seconds = field(frame, kSeconds); seconds < kLatestSecond) {
    time = Time(std::chrono::seconds(seconds) +
                Duration(field(frame, kPicoseconds) / 1000 % kNanosecondsInASecond));
  }
  time = std::max(time, Time());
  const auto since_1970 = static_cast<std::uint64_t>(time.time_since_epoch().count());
  const bool has_own = from_stream2_ && field(frame, kStartTime) <= since_1970;
  const Time date = date_.value_or(time - Duration(has_own ? field(frame, kStartTime) : 0));
  if (!std::exchange(date_, date)) date_text_ = datetime_text(date);

  const std::uint64_t start =
      has_own ? field(frame, kStartTime) : std::max(time - date, Duration::zero()).count();
  const auto own_or = [&](Field which, std::uint64_t usual) {
    // A sum has only its first exposure's fields.
    const bool known = has_own && merged_.spanned == 1 && field(frame, which) != kUnknownTime;
    return known ? field(frame, which) : usual;
  };
  return {start, own_or(kStopTime, start + count_time_), own_or(kRealTime, count_time_)};
}

void SeriesEncoder::write_user_data(const FrameInfo& frame, std::string_view meta,
                                    CborWriter& message) const {
  const auto object = meta.empty() ? nlohmann::json() : nlohmann::json::parse(meta, nullptr, false);
  if (from_stream2_ && frame.complete()) {
    message.json(object.contains("user_data") ? object.at("user_data") : object);
    return;
  }
  message.map(5).text("id").whole(frame.id).text("complete").json(frame.complete());
  message.text("missing").array(frame.missing.size());
  for (const ByteRange& range : frame.missing)
    message.array(2).whole(range.offset).whole(range.size);
  const std::size_t fields = std::min(stream_.fields.size(), frame.fields.size());
  message.text("fields").map(fields);
  for (std::size_t i = 0; i < fields; ++i) message.text(stream_.fields[i]).whole(frame.fields[i]);
  message.text("meta").json(object);
}

void SeriesEncoder::write_channels(const FrameInfo& frame, const std::byte* data,
                                   CborWriter& message) const {
  const bool compressed = is_compressed(stream_);
  const std::size_t bytes = compressed ? chunk_bytes_of(frame) : channel_type_.size_bytes();
  message.map(channels_.size());
  for (const std::string& name : channels_) {
    message.text(name).tag(kRowMajorArrayTag).array(2);
    message.array(2).whole(channel_type_.shape[0]).whole(channel_type_.shape[1]);
    message.tag(array_tag_of(stream_.dtype).value_or(0));
    if (compressed)
      message.tag(kCompressionTag).array(3).text("bslz4").whole(size_of(stream_.dtype));
    message.bytes({data, bytes});
    data += bytes;
  }
}

CborWriter SeriesEncoder::image(const FrameInfo& frame, const std::byte* data,
                                std::string_view meta, std::uint64_t position) {
  const bool has_user_data = !from_stream2_ || !meta.empty() || !frame.complete();
  const Exposure exposure = time_exposure(frame);
  CborWriter message = head("image", has_user_data ? 7 : 6);
  message.text("image_id").whole(from_stream2_ ? frame.id : position);
  message.text("series_date").tag(kDateTag).text(date_text_);
  for (std::size_t i = 0; i < exposure.size(); ++i) {
    message.text(kFieldNames.at(kStartTime + i));
    message.array(2).whole(exposure.at(i)).whole(kNanosecondsInASecond);
  }
  if (has_user_data) write_user_data(frame, meta, message.text("user_data"));
  write_channels(frame, data, message.text("data"));
  return message;
}

}  // namespace headrace::stream2
