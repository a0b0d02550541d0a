#include "record/sigmf/capture_tracker.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "record/kept_by_stage.hpp"

namespace headrace::sigmf {
namespace {

using Entry = nlohmann::ordered_json;

constexpr std::size_t kMostAnnotationsOfAFrame = 16;
/// An event that does not fit a page would make the whole metadata be written again.
constexpr std::size_t kLongestAnnotatedEvent = 3 * kKiB;

Entry annotation(std::uint64_t start, std::string_view label) {
  return {{"core:sample_start", start}, {"core:label", label}, {"core:generator", "Headrace"}};
}

}  // namespace

CaptureTracker::CaptureTracker(RecordedStream stream, std::string name)
    : stream_(std::move(stream)),
      name_(std::move(name)),
      origin_(stream_.origin.value_or(StreamOrigin::unknown(true))),
      metadata_(Entry::parse(stream_.metadata)),
      stated_(StatedSignal::of(metadata_)),
      layout_(SampleLayout::of(stream_, stated_, {})),
      seconds_field_(find_field(stream_.info, "time_seconds")),
      picoseconds_field_(find_field(stream_.info, "time_picoseconds")) {
  const std::vector<std::string>& fields = stream_.info.fields;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].starts_with("frequency") || fields[i] == "sample_rate" ||
        fields[i] == "bandwidth")
      tuning_fields_.push_back(i);
  }
  if (all_keep(stream_.info.stages, Kept::samples)) {
    rate_field_ = find_field(stream_.info, "sample_rate");
    frequency_field_ = find_field(stream_.info, "frequency");
    if (origin_.sampling.rate > 0 && origin_.sampling.rate <= kMostHertz)
      rate_ = current_rate_ = origin_.sampling.rate;
  } else {
    origin_.sampling = {};
  }
  describe();
}

void CaptureTracker::describe() {
  Entry global{{"core:datatype", layout_.datatype.name()},
               {"core:version", "1.2.6"},
               {"core:num_channels", layout_.channels}};
  if (const auto rate = rate_ ? rate_ : stated_.sample_rate) global["core:sample_rate"] = *rate;
  global.update(stated_.texts);
  global["core:recorder"] = "Headrace";
  global["core:extensions"] =
      Entry::array({Entry{{"name", "headrace"}, {"version", "1.0.0"}, {"optional", true}}});
  global["headrace:frame"] = {{"dtype", name_of(stored_type_of(stream_.info.dtype))},
                              {"shape", stream_.info.shape}};
  global["headrace:samples_per_frame"] = layout_.samples;
  global["headrace:rows"] = layout_.rows;
  global["headrace:metadata"] = metadata_;
  global["headrace:stages"] = stages_json(stream_.info.stages);
  text_.set_global(json_text(global, 2));
}

void CaptureTracker::add(const RecordedBatch& batch) {
  const std::optional<double> rate = rate_;
  const bool is_first = frames_ == 0;
  if (is_first) layout_ = SampleLayout::of(stream_, stated_, batch.frames.front().fields);
  const bool adopts_rate = !stated_.sample_rate && acquired_.sample_rate;
  if (adopts_rate) stated_.sample_rate = acquired_.sample_rate;
  for (std::size_t i = 0; i < batch.frames.size(); ++i)
    add_frame(batch.frames[i], batch.gaps[i], batch.relay);
  if (is_first || adopts_rate || rate != rate_) describe();
}

void CaptureTracker::follow_acquisition(const StreamEvent& event) {
  if (event.kind == StreamEvent::Kind::change || !all_keep(stream_.info.stages, Kept::samples))
    return;
  StatedSignal next;
  try {
    if (event.kind == StreamEvent::Kind::start)
      next = StatedSignal::of(Entry::parse(event.acquisition.metadata));
  } catch (const InputError& error) {
    // The metadata may be meant for another file, so it must not end this one.
    log::warn("{} takes no rate or frequency from acquisition {}: {}", name_, event.acquisition.id,
              error.what());
  }
  is_retuned_ |= next.sample_rate != acquired_.sample_rate || next.frequency != acquired_.frequency;
  acquired_ = std::move(next);
}

void CaptureTracker::add(const StreamEvent& event) {
  follow_acquisition(event);
  Entry entry = annotation(frames_ * layout_.samples, name_of(event.kind));
  entry["core:sample_count"] = 0;
  if (const std::string json = event.json(); json.size() <= kLongestAnnotatedEvent)
    entry["headrace:event"] = Entry::parse(json);
  add_entry(MetadataText::List::annotations, entry);
}

std::optional<double> CaptureTracker::hertz(const FrameInfo& frame,
                                            std::optional<std::size_t> field) {
  const double value =
      field && *field < frame.fields.size() ? static_cast<double>(frame.fields[*field]) : 0;
  return value > 0 && value <= kMostHertz ? std::optional(value) : std::nullopt;
}

std::optional<Picoseconds> CaptureTracker::sample_time(const FrameInfo& frame) const {
  if (!seconds_field_ || !picoseconds_field_ || frame.fields.size() != stream_.info.fields.size() ||
      frame.fields[*seconds_field_] == UINT64_MAX)
    return std::nullopt;
  return Wide{frame.fields[*seconds_field_]} * kPicosecondsInASecond +
         frame.fields[*picoseconds_field_];
}

void CaptureTracker::learn_rate(const FrameInfo& frame, Wide frames_apart,
                                std::optional<Picoseconds> elapsed) {
  const Sampling& sampling = origin_.sampling;
  if (const auto given = hertz(frame, rate_field_)) {
    // The field is rounded to whole hertz, and the layout's own rate is not.
    current_rate_ = std::abs(*given - sampling.rate) < 1 ? sampling.rate : *given;
  } else if (!rate_ && sampling.ticks_per_second != 0 && elapsed && frames_apart > 0) {
    const auto per_second = static_cast<double>(sampling.ticks_per_second);
    const double ticks = std::round(static_cast<double>(*elapsed) / kPicosecondsInASecond *
                                    per_second / static_cast<double>(frames_apart));
    const double rate = static_cast<double>(layout_.samples) * per_second / std::max(ticks, 1.0);
    if (ticks >= 1 && rate <= kMostHertz) current_rate_ = rate;
  }
  if (!rate_) rate_ = current_rate_;
  if (rate_ == current_rate_ || std::exchange(warned_of_rate_, true)) return;
  log::warn(
      "the sample rate has changed, and SigMF has only one for all of {}; each later segment "
      "states its own as headrace:sample_rate",
      name_);
}

void CaptureTracker::add_frame(const FrameInfo& frame, std::uint64_t gap, std::size_t relay) {
  const auto [entry, is_new] = last_.try_emplace(relay);
  Last& last = entry->second;
  const bool same_run = !is_new && frame.restarts == last.restarts && frame.id > last.id;
  // The ids also show the frames that a stage has vetoed, which are no loss.
  Wide apart = Wide{gap} + 1;
  if (same_run && origin_.id_step != 0)
    apart = std::max<std::uint64_t>((frame.id - last.id) / origin_.id_step, 1);
  const std::optional<Picoseconds> time = sample_time(frame);
  const auto elapsed =
      same_run && time && last.time ? std::optional(*time - *last.time) : std::nullopt;
  learn_rate(frame, apart, elapsed);

  bool continues = same_run && apart == 1 && gap == 0 && relay == relay_ &&
                   time.has_value() == last.time.has_value();
  continues &= !std::exchange(is_retuned_, false);
  if (elapsed && current_rate_) {
    // A radio may pause between bursts. A rate that is rounded to whole hertz adds some slack.
    const auto samples = static_cast<double>(layout_.samples);
    const double passed = static_cast<double>(*elapsed) / kPicosecondsInASecond * *current_rate_;
    continues &= std::abs(passed - samples) <
                 0.75 + (samples / *current_rate_) + *current_rate_ / kPicosecondsInASecond;
  }
  last.tuning.resize(tuning_fields_.size());
  for (std::size_t i = 0; i < tuning_fields_.size() && tuning_fields_[i] < frame.fields.size();
       ++i) {
    const std::uint64_t value = frame.fields[tuning_fields_[i]];
    continues &= std::exchange(last.tuning[i], value) == value;
  }
  last.id = frame.id;
  last.restarts = frame.restarts;
  last.index += apart;
  last.time = time;
  relay_ = relay;
  if (!continues && !is_cut_short_) add_capture(frame, last, gap, relay);
  if (!frame.complete() && !is_cut_short_) annotate_losses(frame);
  ++frames_;
}

void CaptureTracker::add_capture(const FrameInfo& frame, const Last& last, std::uint64_t gap,
                                 std::size_t relay) {
  Entry entry{{"core:sample_start", frames_ * layout_.samples}};
  if (const Wide index = last.index * layout_.samples; index <= INT64_MAX)
    entry["core:global_index"] = static_cast<std::uint64_t>(index);
  const auto tuned = hertz(frame, frequency_field_);
  const auto stated = acquired_.frequency ? acquired_.frequency : stated_.frequency;
  if (const auto frequency = tuned ? tuned : stated) entry["core:frequency"] = *frequency;

  const auto state_time = [&](Picoseconds time, const char* clock) {
    if (const auto text = format_datetime(time)) {
      entry["core:datetime"] = *text;
      entry["headrace:clock"] = clock;
    }
  };
  if (last.time) {
    state_time(*last.time, "instrument");
  } else if (frame.received != Time() && (origin_.timed || !origin_.recorded)) {
    state_time(Wide{frame.received.time_since_epoch().count()} * 1000, "arrival");
  } else if (stated_.datetime && frames_ == 0) {
    state_time(*stated_.datetime, "metadata");
  }
  entry["headrace:id"] = frame.id;
  if (gap > 0) entry["headrace:lost_frames"] = gap;
  if (frame.restarts > 0) entry["headrace:restarts"] = frame.restarts;
  if (relay > 0) entry["headrace:relay"] = relay;
  if (current_rate_ && current_rate_ != rate_) entry["headrace:sample_rate"] = *current_rate_;
  if (!rate_ && acquired_.sample_rate && acquired_.sample_rate != stated_.sample_rate)
    entry["headrace:sample_rate"] = *acquired_.sample_rate;
  for (std::size_t i = 0; i < tuning_fields_.size(); ++i)
    entry["headrace:fields"][stream_.info.fields[tuning_fields_[i]]] = last.tuning[i];
  add_entry(MetadataText::List::captures, entry);
}

void CaptureTracker::annotate_losses(const FrameInfo& frame) {
  const std::uint64_t frame_size = ArrayType{stream_.info.dtype, stream_.info.shape}.size_bytes();
  std::vector<ByteRange> lost = layout_.samples_in(frame.missing, frame_size);
  if (lost.size() > kMostAnnotationsOfAFrame)
    lost = {{lost.front().offset, lost.back().offset + lost.back().size - lost.front().offset}};
  for (const ByteRange& range : lost) {
    Entry entry = annotation(frames_ * layout_.samples + range.offset, "incomplete");
    entry["core:sample_count"] = range.size;
    entry["core:comment"] = "Packets with some of these samples were lost.";
    entry["headrace:id"] = frame.id;
    add_entry(MetadataText::List::annotations, entry);
  }
}

void CaptureTracker::add_entry(MetadataText::List list, const Entry& entry) {
  if (is_cut_short_) return;
  if (!text_.full()) return text_.add(list, json_text(entry));
  is_cut_short_ = true;
  Entry last = annotation(entry.at("core:sample_start"), "undescribed");
  last["core:comment"] = "From here on, gaps, retunes and losses are only in the lines of frames.";
  text_.add(MetadataText::List::annotations, json_text(last));
  log::warn(
      "{} has reached {} of segments and annotations, so only its lines of frames describe later "
      "gaps, retunes and losses; use longer frames or shorter recordings",
      name_, format_size(MetadataText::kMostBytes));
}

}  // namespace headrace::sigmf
