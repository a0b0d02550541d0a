#include "stream2/series_tracker.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/json_text.hpp"

namespace headrace::stream2 {
namespace {

// Some senders give more images than they announce. An id further ahead than this is not believed,
// since every later image would then be late.
constexpr std::uint64_t kLongestJumpPastCount = 1024;
constexpr std::uint64_t kLongestJump = std::uint64_t{1} << 32U;

/// Makes the metadata's `channels` name those of the frames, in their order.
void name_taken_channels(Start& start, const FrameFormat& format) {
  if (start.channels.empty() || !format.misfit(start).empty()) return;
  std::vector<std::string> taken = format.names.empty() ? start.channels : format.names;
  taken.resize(format.channels);
  if (taken == start.channels) return;
  nlohmann::json metadata = nlohmann::json::parse(start.metadata);
  metadata["channels"] = taken;
  if (std::string text = json_text(metadata); text.size() <= AcquisitionInfo::kMostMetadataBytes)
    start.metadata = std::move(text);
}

/// The keys of a CBOR map have no fixed order, so the start message gives the channels theirs.
void sort_channels(Image& image, const std::vector<std::string>& order) {
  if (image.channels.size() == 1) return;
  std::ranges::stable_sort(image.channels, {}, [&](const Channel& channel) {
    return std::ranges::find(order, channel.name);
  });
}

}  // namespace

SeriesTracker::SeriesTracker(FrameFormat format, std::optional<Duration> timeout,
                             const log::Logger& logger)
    : format_(std::move(format)), timeout_(timeout), log_(logger, 20, 5s) {}

void SeriesTracker::count(std::uint64_t PacketCounts::* fate) {
  ++counts_.received;
  ++(counts_.*fate);
}

void SeriesTracker::take(Message message, Time time) {
  if (auto* image = std::get_if<Image>(&message)) {
    take_image(std::move(*image));
  } else if (auto* start = std::get_if<Start>(&message)) {
    take_start(std::move(*start));
  } else if (const auto* end = std::get_if<End>(&message)) {
    take_end(*end);
  } else {
    count(&PacketCounts::filtered);
  }
  release(time - kReorderTime);
}

void SeriesTracker::take_start(Start start) {
  if (unannounced_) begin_unannounced();
  name_taken_channels(start, format_);
  channel_order_ = start.channels;
  if (is_open(start.series) && !series_.last_image && start.metadata == series_.info.metadata)
    return count(&PacketCounts::duplicate);
  count(&PacketCounts::placed);
  close_without_end();
  begin(start.series, {.frames = start.images, .metadata = std::move(start.metadata)}, 0);
  series_.misfit = format_.misfit(start);
  if (!series_.misfit.empty())
    log_.warn("series {} will be lost: {}", start.series.id, series_.misfit);
  if (!start.left_out.empty()) {
    log_.warn("the metadata of series {} lacks {}, since it may have {} at most", start.series.id,
              start.left_out, format_size(AcquisitionInfo::kMostMetadataBytes));
  }
}

void SeriesTracker::take_image(Image image) {
  sort_channels(image, channel_order_);
  if (const std::string why = format_.misfit(image); !why.empty()) return refuse(image, why);
  if (unannounced_ && unannounced_->series == image.series) begin_unannounced();
  drop_unannounced();
  if (is_open(image.series)) return place(std::move(image));

  const bool of_latest = series_.info.id > 0 && image.series == series_.name;
  if (of_latest && image.id >= series_.next) {
    // The series was taken to be over, but goes on.
    begin(series_.name, {.metadata = series_.info.metadata}, series_.next);
    return place(std::move(image));
  }
  if (of_latest || image.series == previous_) {
    log_.warn("image {} of series {} came after the series had ended", image.id, image.series.id);
    return count(&PacketCounts::late);
  }
  unannounced_ = std::move(image);
  if (!series_.open) begin_unannounced();
}

void SeriesTracker::refuse(const Image& image, const std::string& why) {
  count(&PacketCounts::malformed);
  if (is_open(image.series)) {
    series_.last_image = image.received;
    if (image.id < series_.due + kLongestJumpPastCount)
      series_.due = std::max(series_.due, image.id + 1);
    if (std::exchange(series_.misfit, why) == why) return;
  }
  log_.warn("image {} of series {} is refused: {}", image.id, image.series.id, why);
}

void SeriesTracker::place(Image image) {
  const std::uint64_t jump = series_.info.frames > 0 ? kLongestJumpPastCount : kLongestJump;
  if (image.id >= series_.due + jump) {
    log_.warn("image {} is far beyond the others of series {}", image.id, image.series.id);
    return count(&PacketCounts::stray);
  }
  series_.last_image = image.received;
  if (held_.contains(image.id) || (image.id < series_.next && series_.frames.missing == 0))
    return count(&PacketCounts::duplicate);
  if (image.id < series_.next) {
    log_.warn("image {} of series {} came too late", image.id, image.series.id);
    return count(&PacketCounts::late);
  }
  if (format_.names.empty() && image.channels.size() > format_.channels &&
      !std::exchange(warned_of_channels_, true)) {
    log_.warn("the images have {} channels, and only the first {} are taken; see source.channel",
              image.channels.size(), format_.channels);
  }
  if (image.lacks_user_data)
    log_.warn("the user_data of image {} is too large for a frame's meta", image.id);
  count(&PacketCounts::placed);
  series_.due = std::max(series_.due, image.id + 1);
  held_bytes_ += image.message_bytes;
  held_.emplace(image.id, std::move(image));
}

void SeriesTracker::take_end(const End& end) {
  if (unannounced_ && unannounced_->series == end.series) begin_unannounced();
  drop_unannounced();
  if (series_.info.id > 0 && end.series == series_.name) {
    count(std::exchange(series_.had_end, true) ? &PacketCounts::duplicate : &PacketCounts::placed);
    if (series_.open) close();
    return;
  }
  if (end.series == previous_) return count(&PacketCounts::late);
  log_.warn("series {} has ended, but neither its start nor an image of it came", end.series.id);
  count(&PacketCounts::stray);
}

void SeriesTracker::begin(SeriesName name, AcquisitionInfo info, std::uint64_t first_id) {
  if (series_.info.id > 0) previous_ = series_.name;
  info.id = series_.info.id + 1;
  const std::uint64_t due = std::max(first_id, info.frames);
  series_ = {.name = std::move(name), .info = std::move(info), .next = first_id, .due = due};
  results_.emplace_back(StreamEvent{
      .kind = StreamEvent::Kind::start, .acquisition = series_.info, .lost_before = lost_});
}

void SeriesTracker::begin_unannounced() {
  std::optional<Image> image = std::exchange(unannounced_, std::nullopt);
  if (!image) return;
  close_without_end();
  log_.warn("the start message of series {} did not come, so the series has no metadata",
            image->series.id);
  const nlohmann::json metadata{{"series_id", image->series.id},
                                {"series_unique_id", image->series.unique_id}};
  // A relay that joins in the middle of a series has not lost the images before that.
  const std::uint64_t first_id = series_.info.id == 0 ? image->id : 0;
  begin(image->series, {.metadata = json_text(metadata)}, first_id);
  place(std::move(*image));
}

void SeriesTracker::drop_unannounced() {
  if (!unannounced_) return;
  log_.warn("an image of series {} came in the middle of series {}", unannounced_->series.id,
            series_.name.id);
  unannounced_.reset();
  count(&PacketCounts::stray);
}

void SeriesTracker::close_without_end() {
  if (!series_.open) return;
  log_.warn("the end message of series {} did not come", series_.name.id);
  close();
}

void SeriesTracker::close(std::string error) {
  release(Time::max());
  skip_to(series_.due);
  series_.open = false;
  if (series_.frames.complete == 0 && !series_.misfit.empty())
    error = "the series was refused: " + series_.misfit;
  results_.emplace_back(StreamEvent{.kind = StreamEvent::Kind::end,
                                    .acquisition = series_.info,
                                    .frames = series_.frames,
                                    .error = std::move(error),
                                    .lost_before = lost_});
}

void SeriesTracker::skip_to(std::uint64_t id) {
  const std::uint64_t gap = id - std::exchange(series_.next, id);
  series_.frames.missing += gap;
  lost_ += gap;
}

void SeriesTracker::release(Time arrived_by) {
  while (!held_.empty()) {
    auto& [id, image] = *held_.begin();
    const bool full =
        held_.size() > kMostHeld || (held_.size() > 2 && held_bytes_ > kMostHeldBytes);
    if (id != series_.next && image.received > arrived_by && !full) return;
    skip_to(id);
    ++series_.next;
    ++series_.frames.complete;
    held_bytes_ -= image.message_bytes;
    results_.emplace_back(
        Frame{std::move(image), static_cast<std::uint32_t>(series_.info.id - 1), lost_});
    held_.erase(held_.begin());
  }
}

void SeriesTracker::idle(Time time) {
  release(time - kReorderTime);
  if (!series_.open || !series_.last_image) return;
  const Duration silence = time - *series_.last_image;
  const bool had_last = series_.info.frames > 0 && series_.next >= series_.info.frames;
  if (had_last && silence >= kTimeForEnd) {
    // Some detectors send the end only when they are disarmed, so this is no fault.
    close();
  } else if (silence >= timeout_.value_or(Duration::max())) {
    close_without_end();
  }
}

void SeriesTracker::finish() {
  begin_unannounced();
  if (!series_.open) return;
  release(Time::max());
  // The images that the detector has yet to send are not lost.
  const bool unfinished = series_.next < series_.info.frames;
  series_.due = series_.next;
  close(unfinished ? "the relay stopped before the series had ended" : "");
}

}  // namespace headrace::stream2
