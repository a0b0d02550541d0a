#include "stages/results.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "stages/stage.hpp"

namespace headrace {

void Result::mark_missing(std::vector<ByteRange> ranges) {
  marks_ = std::move(ranges);
  if (marks_.empty()) return;
  merge_missing(marks_);
  limit_missing(marks_, Stage::kMaxMissingRanges);
}

Results::Results(const Stage& stage, std::string name, std::size_t input_fields,
                 std::uint32_t capacity)
    : stage_(stage),
      name_(std::move(name)),
      input_fields_(input_fields),
      output_fields_(input_fields + stage.added_fields.size()),
      results_(capacity),
      fields_(capacity * output_fields_) {}

Result& Results::add(std::uint32_t frames) {
  if (frames == 0 || frames > untaken()) {
    fail("{}: a result asks for {} input frames, but needs at least 1, and {} are left to take",
         name_, frames, untaken());
  }
  if (frames > 1 && stage_.writes == Stage::Writes::nothing)
    fail("{}: a stage that only reads must make each result from one frame", name_);
  if (size_ == capacity()) {
    fail("{}: one call has room for {} results; give the others later, or raise compute.batch",
         name_, capacity());
  }
  const FrameInfo& first = held_.frames[taken_];
  const std::span fields = std::span(fields_).subspan(size_ * output_fields_, output_fields_);
  std::ranges::fill(fields, 0);
  std::copy_n(first.fields.begin(), std::min(first.fields.size(), input_fields_), fields.begin());
  Result& result = results_[size_++];
  static_cast<headrace_result&>(result) = {first.id, first.received.time_since_epoch().count(),
                                           fields.data(), 0};
  result.first_ = std::exchange(taken_, taken_ + frames);
  result.count_ = frames;
  result.marks_.clear();
  result.too_many_marks_ = false;
  return result;
}

void Results::skip(std::string_view why) {
  if (vetoed_++ == 0) {
    log::warn("{}: frame {} counts as vetoed, as will any more like it, because {}", name_,
              held_.frames[taken_].id, why);
  }
  held_bytes_ -= held_bytes_of(taken_++);
}

std::size_t Results::held_bytes_of(std::size_t index) const {
  const FrameInfo& frame = held_.frames[index];
  return frame.missing.size() * sizeof(ByteRange) + frame.fields.size() * sizeof(std::uint64_t) +
         (held_.meta.empty() ? 0 : held_.meta[index].size());
}

void Results::hold(ClosedFrames& frames, std::size_t first, std::size_t count) {
  if (untaken() >= kMaxHeldFrames || held_bytes_ > kMaxHeldBytes) {
    fail(
        "{}: the stage holds {} frames that no result has taken, but may hold {}, with {} of "
        "metadata. Make results from fewer frames, and veto the results that are not wanted",
        name_, format_count(untaken()), format_count(kMaxHeldFrames), format_size(kMaxHeldBytes));
  }
  newly_held_ = count;
  for (std::size_t index = first; index < first + count; ++index) {
    held_.take(frames, index);
    held_bytes_ += held_bytes_of(held_.frames.size() - 1);
  }
}

void Results::add_marks(const Result& result, std::vector<ByteRange>& missing) const {
  if (result.too_many_marks_) {
    fail("{}: a result may have {} ranges marked as missing; join neighbouring ranges", name_,
         Result::kMaxMarks);
  }
  const std::uint64_t bytes = stage_.output.bytes();
  const std::uint64_t width = size_of(stage_.output.dtype);
  for (const auto& [offset, size] : result.marks_) {
    if (offset > bytes || size > bytes - offset) {
      fail("{}: the stage marks {} bytes at offset {} as missing, but its frames have {} bytes",
           name_, size, offset, bytes);
    }
    const std::uint64_t begin = offset - offset % width;
    missing.push_back({begin, size == 0 ? 0 : round_up(offset + size, width) - begin});
  }
}

std::vector<ByteRange> Results::missing_of(const Result& result) const {
  const auto frames = std::span(held_.frames).subspan(result.first_, result.count_);
  const bool spans_a_gap =
      held_.lost_before[result.first_] != held_.lost_before[result.first_ + result.count_ - 1];
  const auto lacks_bytes = [](const FrameInfo& frame) { return !frame.missing.empty(); };
  std::vector<ByteRange> missing;
  // A stage that only reads passes its input's blanks on, whatever it says.
  if (result.handles_loss != 0 && stage_.writes != Stage::Writes::nothing) {
    if (spans_a_gap || std::ranges::any_of(frames, lacks_bytes)) missing.emplace_back();
  } else {
    for (const FrameInfo& frame : frames)
      missing.insert(missing.end(), frame.missing.begin(), frame.missing.end());
    if (spans_a_gap) missing = {{0, stage_.input.bytes()}};
    if (!missing.empty()) stage_.propagate_losses(missing);
  }
  if (result.marks_.empty()) return missing;
  add_marks(result, missing);
  merge_missing(missing);
  return missing;
}

void Results::check_id(const Result& result) {
  const FrameInfo& first = held_.frames[result.first_];
  // A publisher upstream may give ids in any order, for which the stage is not to blame.
  if (previous_ && previous_->restarts == first.restarts && first.id > previous_->input_id &&
      result.id <= previous_->id) {
    fail("{}: a result has the id {} after {}, but ids must rise until the sender restarts", name_,
         result.id, previous_->id);
  }
  previous_ = {result.id, first.id, first.restarts};
}

ClosedFrames Results::collect() {
  ClosedFrames made;
  made.frames.reserve(size_);
  made.lost_before.reserve(size_);
  for (std::size_t i = 0; i < size_; ++i) {
    const Result& result = results_[i];
    check_id(result);
    std::vector<ByteRange> missing = missing_of(result);
    for (std::size_t held = 0; held < result.count_; ++held)
      held_bytes_ -= held_bytes_of(result.first_ + held);
    merged_ += result.count_ - 1;
    made.take(held_, result.first_);
    FrameInfo& frame = made.frames.back();
    frame.id = result.id;
    frame.received = Time(Duration(result.received_ns));
    frame.missing = std::move(missing);
    // Flagged ranges follow the fields, and stay there for a later stage.
    frame.fields.resize(std::max(frame.fields.size(), input_fields_));
    frame.fields.insert(frame.fields.begin() + static_cast<std::ptrdiff_t>(input_fields_),
                        output_fields_ - input_fields_, 0);
    if (output_fields_ > 0) std::copy_n(result.fields, output_fields_, frame.fields.begin());
  }
  size_ = 0;
  if (stage_.ids_merged != 0) forget_merged_details();
  forget_taken();
  return made;
}

/// Such a stage keeps its own account of losses, and a result has only its first frame's fields and
/// meta. A million frames would otherwise not fit.
void Results::forget_merged_details() {
  const std::size_t end = held_.frames.size();
  for (std::size_t index = std::max(end - std::exchange(newly_held_, 0), taken_ + 1); index < end;
       ++index) {
    FrameInfo& frame = held_.frames[index];
    held_bytes_ -= held_bytes_of(index);
    frame.missing = std::vector<ByteRange>(frame.complete() ? 0 : 1);
    frame.fields = std::vector<std::uint64_t>();
    if (!held_.meta.empty()) std::string().swap(held_.meta[index]);
    held_bytes_ += held_bytes_of(index);
  }
}

void Results::forget_taken() {
  // Waiting until half are taken keeps the cost for each frame constant.
  if (taken_ < untaken()) return;
  const auto forget = [count = static_cast<std::ptrdiff_t>(taken_)](auto& list) {
    if (!list.empty()) list.erase(list.begin(), list.begin() + count);
  };
  forget(held_.frames);
  forget(held_.lost_before);
  forget(held_.meta);
  taken_ = 0;
}

void Results::drop_untaken() {
  if (untaken() == 0) return;
  if (vetoed_ == 0) {
    log::warn(
        "{}: no result took {} input frame(s), so they count as vetoed, as will any more. To keep "
        "them, give their result {}",
        name_, format_count(untaken()),
        stage_.writes == Stage::Writes::nothing ? "in the same call" : "in `flush`");
  }
  vetoed_ += untaken();
  taken_ = held_.frames.size();
  held_bytes_ = 0;
  forget_taken();
}

}  // namespace headrace
