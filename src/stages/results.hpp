#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/stage.h"
#include "stages/closed_frames.hpp"

namespace headrace {

struct Stage;

/// One output frame of a stage that gives results. headrace/stage.h describes the members that the
/// stage may change.
class Result : public headrace_result {
 public:
  static constexpr std::size_t kMaxMarks = 16384;

  /// Says that these bytes have no valid values. The range is checked when the step has returned.
  void mark_missing(std::uint64_t offset, std::uint64_t size) {
    too_many_marks_ = marks_.size() >= kMaxMarks;
    if (!too_many_marks_) marks_.push_back({offset, size});
  }
  /// Says the same of these ranges, in any order, and of no others. They are limited as
  /// those of a stage's `spread` are.
  void mark_missing(std::vector<ByteRange> ranges);

 private:
  friend class Results;

  std::size_t first_ = 0;
  std::size_t count_ = 0;
  std::vector<ByteRange> marks_;
  bool too_many_marks_ = false;
};

/// Keeps the account of one stage that gives results.
///
/// It holds the description of each input frame until a result takes that frame. It then works out
/// what the result lacks, and checks all that the stage has said. Each input frame ends as the
/// first frame of a result, or counts as merged or vetoed.
class Results {
 public:
  static constexpr std::size_t kMaxHeldFrames = std::size_t{1} << 20U;
  static constexpr std::size_t kMaxHeldBytes = std::size_t{256} << 20U;

  /// The stage's input has `input_fields` fields, and `name` begins its messages.
  Results(const Stage& stage, std::string name, std::size_t input_fields, std::uint32_t capacity);

  // A step calls these four.

  /// Declares the next output frame, which is made from the oldest `frames` input frames that no
  /// result has taken. Throws Error if there are not that many, or there is no room.
  Result& add(std::uint32_t frames);
  /// Counts the oldest input frame that no result has taken as vetoed. The first time, it warns.
  void skip(std::string_view why);
  /// The number of results that this call of the step has declared.
  [[nodiscard]] std::uint32_t size() const { return size_; }
  /// The most results that one call can give.
  [[nodiscard]] std::uint32_t capacity() const {
    return static_cast<std::uint32_t>(results_.size());
  }

  // The runner calls the rest.

  /// Takes over `count` frames, from `first` on, as the next input.
  void hold(ClosedFrames& frames, std::size_t first, std::size_t count);
  /// The latest `count` frames that it holds.
  [[nodiscard]] std::span<const FrameInfo> latest(std::size_t count) const {
    return std::span(held_.frames).last(count);
  }
  [[nodiscard]] std::span<const std::uint64_t> latest_lost_before(std::size_t count) const {
    return std::span(held_.lost_before).last(count);
  }
  /// Ends a call of the step, and describes its results. Throws Error if any is not valid.
  ClosedFrames collect();
  /// Counts the frames that no result has taken as vetoed.
  void drop_untaken();

  [[nodiscard]] std::size_t untaken() const { return held_.frames.size() - taken_; }
  [[nodiscard]] std::uint64_t merged() const { return merged_; }
  [[nodiscard]] std::uint64_t vetoed() const { return vetoed_; }

 private:
  struct Previous {
    std::uint64_t id;
    std::uint64_t input_id;
    std::uint32_t restarts;
  };

  [[nodiscard]] std::size_t held_bytes_of(std::size_t index) const;
  [[nodiscard]] std::vector<ByteRange> missing_of(const Result& result) const;
  void add_marks(const Result& result, std::vector<ByteRange>& missing) const;
  void check_id(const Result& result);
  void forget_taken();
  void forget_merged_details();

  const Stage& stage_;
  std::string name_;
  std::size_t input_fields_;
  std::size_t output_fields_;
  std::vector<Result> results_;
  std::vector<std::uint64_t> fields_;
  std::uint32_t size_ = 0;
  ClosedFrames held_;
  std::size_t taken_ = 0;  // Results have taken this many of `held_`.
  std::size_t held_bytes_ = 0;
  std::size_t newly_held_ = 0;
  std::optional<Previous> previous_;
  std::uint64_t merged_ = 0;
  std::uint64_t vetoed_ = 0;
};

}  // namespace headrace
