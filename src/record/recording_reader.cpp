#include "record/recording_reader.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/frame_limits.hpp"
#include "core/frame_span.hpp"
#include "core/spare_fields.hpp"
#include "core/sparse_frame.hpp"
#include "core/units.hpp"
#include "record/format_table.hpp"
#include "transport/wire/meta.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {
namespace {

// The metadata of this many frames is checked before the replay begins. More would delay the start.
constexpr std::uint64_t kSurveyedFrames = 1'000'000;
constexpr std::size_t kMostRangesInABurst = std::size_t{1} << 16U;
constexpr std::uint64_t kMostLost = std::uint64_t{1} << 62U;

std::unique_ptr<FrameStore> open_store(const ReplayOptions& options) {
  if (!names_recording(options.path))
    fail("a recording's name ends in {}; for packets, use type: capture", recording_extensions());
  const RecordingFormat format = format_of(options.path);
  if (format.open == nullptr) fail("files of this format can only be written");
  return format.open(options);
}

bool is_within(Time first, Time time, Duration spread) {
  const Wide apart = Wide{time.time_since_epoch().count()} - first.time_since_epoch().count();
  return spread == Duration::max() || (apart <= spread.count() && -apart <= spread.count());
}

}  // namespace

template <typename Work>
auto RecordingReader::naming_the_file(const Work& work) try {
  return work();
} catch (const Error& error) {
  fail("cannot replay {}: {}", options_.path.string(), error.what());
} catch (const nlohmann::json::exception& error) {
  fail("cannot replay {}: its description is damaged: {:.200}", options_.path.string(),
       error.what());
}

RecordingReader::RecordingReader(ReplayOptions options)
    : options_(std::move(options)), relay_(options_.relay) {
  try {
    naming_the_file([&] {
      store_ = open_store(options_);
      contents_ = store_->contents();
      check_stream();
      survey();
    });
  } catch (const Error& error) {
    throw InputError(error.what());
  }
}

void RecordingReader::check_stream() {
  const StreamInfo& stream = contents_.stream.info;
  dense_bytes_ = protocol::checked_bytes(stream.dtype, stream.shape).value_or(0);
  if (dense_bytes_ == 0) {
    fail("a frame must have from 1 byte to {}, and at most {} axes", format_size(kLargestFrame),
         kMaxAxes);
  }
  if (stream.fields.size() > kMostStoredFields)
    fail("a frame may have {} fields at most", kMostStoredFields);
}

void RecordingReader::survey() {
  std::uint64_t smallest_rise = UINT64_MAX;
  std::uint64_t common_divisor = 0;
  StoredPlace last;
  for (; position_.frames < kSurveyedFrames && peek(); position_.holds_frame = false) {
    last = next_.place;
    position_.events.clear();
    if (position_.frames == 1) check_checksum(last);
    if (position_.id_rise == 0 || contents_.gaps != FrameStore::Gaps::where_ids_skip) continue;
    smallest_rise = std::min(smallest_rise, position_.id_rise);
    common_divisor = std::gcd(common_divisor, position_.id_rise);
  }
  check_checksum(last);
  if (position_.frames == 0 && options_.relay.value_or(0) > 0)
    fail("it has no frames of relay {}", options_.relay.value_or(0));
  if (common_divisor > 0) take_id_step(smallest_rise, common_divisor);
  store_->rewind();
  position_ = {};
}

/// The step is the smallest rise of the ids, if all others are multiples of it.
void RecordingReader::take_id_step(std::uint64_t smallest, std::uint64_t divisor) {
  id_step_ = smallest == divisor ? smallest : 0;
  contents_.stream.origin = StreamOrigin::unknown(contents_.has_times);
  contents_.stream.origin->id_step = id_step_;
  if (id_step_ == 1) return;
  contents_.warnings.push_back(
      id_step_ == 0
          ? "it has no counts of lost frames, and its ids rise unevenly, so none counts as lost"
          : fmt::format("it has no counts of lost frames, so they are taken from its ids, which "
                        "seem to rise in steps of {}",
                        id_step_));
}

void RecordingReader::check_checksum(const StoredPlace& place) {
  if (!place.checksum) return;
  std::vector<std::byte> frame(dense_bytes_);
  load_values({&place, 1}, frame);
}

bool RecordingReader::peek() {
  if (position_.holds_frame || position_.ended) return position_.holds_frame;
  if (!next_of_relay()) {
    position_.ended = true;
    take_events(store_->events_at_end());
    add_lost(store_->gap_at_end(relay_.value_or(0)));
    return false;
  }
  check_next();
  follow_run();
  return position_.holds_frame = true;
}

bool RecordingReader::next_of_relay() {
  for (;;) {
    // The fields' memory is reused, since allocating it costs more than the rest of a small frame.
    std::vector<std::uint64_t> fields = std::move(next_.info.fields);
    if (fields.capacity() == 0 && !contents_.stream.info.fields.empty()) fields = spare_fields();
    fields.clear();
    next_ = {};
    next_.info.fields = std::move(fields);
    if (!store_->next(next_)) return false;
    const auto relay = relay_.value_or(next_.relay);
    relay_ = relay;
    if (!next_.events.empty()) take_events(std::move(next_.events));
    if (next_.relay == relay) return true;
    if (!options_.relay) {
      fail("it has the frames of several relays, such as {} and {}; choose one, as in `relay: {}`",
           relay, next_.relay, relay);
    }
  }
}

void RecordingReader::check_next() {
  const StreamInfo& stream = contents_.stream.info;
  FrameInfo& frame = next_.info;
  const auto require = [&](bool truth, std::string_view fault) {
    if (!truth) fail("it is damaged: the frame at index {} {}", next_.place.index, fault);
  };
  require(next_.complete == frame.complete(), "has missing ranges that contradict `complete`");
  std::uint64_t end = 0;
  for (const ByteRange& range : frame.missing) {
    require(range.offset >= end && Wide{range.offset} + range.size <= dense_bytes_,
            "has missing ranges out of order, or outside the frame");
    end = range.offset + range.size;
  }
  frame.size = dense_bytes_;
  if (stream.sparse) {
    require(next_.place.values <= dense_bytes_ / size_of(stream.dtype),
            "has more values than elements");
    lay_out_sparse(frame, stream.dtype, next_.place.values);
    require(frame.size <= kLargestFrame, "is too large");
  }
  if (next_.meta.empty() || next_.meta == valid_meta_) return;
  check_meta(next_.meta);
  valid_meta_ = next_.meta;
}

/// The survey does not call this, which would open every data file.
void RecordingReader::size_chunk() {
  const StreamInfo& stream = contents_.stream.info;
  if (!is_compressed(stream) || !next_.info.parts.empty()) return;
  const std::uint64_t bytes = store_->chunk_bytes(next_.place);
  if (bytes > bslz4::most_bytes(dense_bytes_))
    fail("it is damaged: the frame at index {} is too large", next_.place.index);
  lay_out_compressed(next_.info, bytes);
}

void RecordingReader::take_events(std::vector<StoredEvent> events) {
  for (StoredEvent& stored : events) {
    if (stored.relay != relay_.value_or(0)) continue;
    const std::vector<StreamEvent>& earlier = position_.events;
    stored.event.lost_before = std::max(
        stored.event.lost_before, earlier.empty() ? position_.lost : earlier.back().lost_before);
    position_.events.push_back(std::move(stored.event));
  }
}

void RecordingReader::follow_run() {
  Position& last = position_;
  ++last.frames;
  last.id_rise = last.restarts.follow(next_.info);
  if (last.restarts.overflowed()) fail("it is damaged: it has too many restarts");
  if (id_step_ > 0 && last.id_rise > id_step_) next_.gap = last.id_rise / id_step_ - 1;
  add_lost(next_.gap);
}

void RecordingReader::add_lost(std::uint64_t frames) {
  position_.lost += std::min(frames, kMostLost - position_.lost);
  for (StreamEvent& event : position_.events)
    event.lost_before = std::min(event.lost_before, position_.lost);
}

std::optional<std::uint64_t> RecordingReader::next_size() {
  if (!naming_the_file([&] { return peek(); })) return std::nullopt;
  naming_the_file([&] { size_chunk(); });
  return next_.info.size;
}

FrameBurst RecordingReader::read(std::span<std::byte> memory, const Limits& limits) {
  return naming_the_file([&] {
    FrameBurst burst;
    burst.frames.reserve(std::min(limits.frames, memory.size() / dense_bytes_));
    burst.lost_before.reserve(burst.frames.capacity());
    places_.clear();
    std::uint64_t bytes = 0;
    std::size_t ranges = 0;
    std::size_t meta_bytes = 0;
    for (; burst.frames.size() < limits.frames && ranges < kMostRangesInABurst && peek();
         position_.holds_frame = false) {
      if (!burst.frames.empty() && !position_.events.empty()) break;
      size_chunk();
      bytes += next_.info.size;
      ranges += next_.info.missing.size();
      meta_bytes += next_.meta.size();
      if (bytes > memory.size() || meta_bytes > kMostMetaInABatch) break;
      if (!burst.frames.empty() &&
          !is_within(burst.frames.front().received, next_.info.received, limits.spread))
        break;
      if (meta_bytes > 0) {
        burst.meta.resize(burst.frames.size());
        burst.meta.push_back(std::move(next_.meta));
      }
      if (burst.frames.empty()) burst.events = std::exchange(position_.events, {});
      burst.frames.push_back(std::move(next_.info));
      burst.lost_before.push_back(position_.lost);
      places_.push_back(next_.place);
    }
    load(burst.frames, memory.data());
    return burst;
  });
}

/// Reads each run of frames that are neighbours in the file in one call.
void RecordingReader::load(std::span<const FrameInfo> frames, std::byte* to) {
  for (std::span<const StoredPlace> rest = places_; !rest.empty();) {
    std::size_t count = 1;
    while (count < rest.size() && rest[count].index == rest.front().index + count) ++count;
    const std::uint64_t bytes = FrameSpan(frames.first(count)).bytes();
    if (contents_.stream.info.sparse) {
      load_sparse(rest.first(count), frames.first(count), to);
    } else if (is_compressed(contents_.stream.info)) {
      std::byte* at = to;
      for (std::size_t i = 0; i < count; at += frames[i++].size) load_chunk(rest[i], frames[i], at);
    } else {
      load_values(rest.first(count), {to, bytes});
    }
    to += bytes;
    rest = rest.subspan(count);
    frames = frames.subspan(count);
  }
}

void RecordingReader::load_chunk(const StoredPlace& place, const FrameInfo& frame, std::byte* to) {
  const std::span chunk(to, chunk_bytes_of(frame));
  store_->read_chunk(place, chunk);
  std::fill(to + chunk.size(), to + frame.size, std::byte{});
  try {
    bslz4::check_framing(chunk, size_of(contents_.stream.info.dtype), dense_bytes_);
  } catch (const Error& error) {
    fail("it is damaged: the frame at index {} is not valid: {}", place.index, error.what());
  }
}

void RecordingReader::load_values(std::span<const StoredPlace> places, std::span<std::byte> to) {
  if (contents_.stream.info.dtype != DType::bfloat16) return store_->read_values(places, to);
  widened_.resize(to.size() / sizeof(std::uint16_t));
  store_->read_values(places, std::as_writable_bytes(std::span(widened_)));
  std::uint32_t all_bits = 0;
  std::byte* at = to.data();
  for (const std::uint32_t value : widened_) {
    const auto high = static_cast<std::uint16_t>(value >> 16U);
    std::memcpy(at, &high, sizeof high);
    at += sizeof high;
    all_bits |= value;
  }
  if ((all_bits & 0xffffU) != 0) fail("it is damaged: it has values that are not bfloat16");
}

void RecordingReader::load_sparse(std::span<const StoredPlace> places,
                                  std::span<const FrameInfo> frames, std::byte* to) {
  const std::size_t width = size_of(contents_.stream.info.dtype);
  indices_.resize(places.back().first_value + places.back().values - places.front().first_value);
  if (indices_.empty()) return;
  values_.resize(indices_.size() * width);
  store_->read_indices(places, indices_);
  load_values(places, values_);
  std::size_t done = 0;
  for (const FrameInfo& frame : frames) {
    const auto indices = std::span(indices_).subspan(done, frame.parts.front().type.shape.front());
    if (indices.empty()) continue;
    if (std::ranges::adjacent_find(indices, std::greater_equal()) != indices.end() ||
        indices.back() >= dense_bytes_ / width)
      fail("it is damaged: frame {} has indices out of order, or outside its shape", frame.id);
    std::byte* const values = to + frame.parts.back().offset;
    std::fill(std::ranges::copy(std::as_bytes(indices), to).out, values, std::byte{});
    to += frame.size;
    std::fill(std::copy_n(&values_[done * width], indices.size() * width, values), to, std::byte{});
    done += indices.size();
  }
}

}  // namespace headrace
