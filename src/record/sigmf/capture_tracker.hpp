#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/stream_event.hpp"
#include "record/recorded_batch.hpp"
#include "record/recorded_stream.hpp"
#include "record/sigmf/metadata_text.hpp"
#include "record/sigmf/sample_layout.hpp"
#include "record/sigmf/stated_signal.hpp"

namespace headrace::sigmf {

/// Follows the frames that go into a file, and describes them in its SigMF metadata.
class CaptureTracker {
 public:
  /// `name` is what warnings call the file. Throws InputError if SigMF cannot hold the stream.
  CaptureTracker(RecordedStream stream, std::string name);

  void add(const RecordedBatch& batch);
  void add(const StreamEvent& event);

  /// The first frame may still change it.
  [[nodiscard]] const SampleLayout& layout() const { return layout_; }
  [[nodiscard]] bool knows_rate() const { return rate_ || stated_.sample_rate; }
  [[nodiscard]] MetadataText& text() { return text_; }

 private:
  /// The last frame of a relay.
  struct Last {
    std::uint64_t id = 0;
    std::uint32_t restarts = 0;
    /// How many frames lie between the file's first and this one, in the whole stream.
    Wide index = -1;
    std::optional<Picoseconds> time;
    std::vector<std::uint64_t> tuning;
  };

  void describe();
  void follow_acquisition(const StreamEvent& event);
  void add_frame(const FrameInfo& frame, std::uint64_t gap, std::size_t relay);
  void add_capture(const FrameInfo& frame, const Last& last, std::uint64_t gap, std::size_t relay);
  void annotate_losses(const FrameInfo& frame);
  void add_entry(MetadataText::List list, const nlohmann::ordered_json& entry);
  void learn_rate(const FrameInfo& frame, Wide frames_apart, std::optional<Picoseconds> elapsed);
  [[nodiscard]] std::optional<Picoseconds> sample_time(const FrameInfo& frame) const;
  /// The value of a field that gives hertz, unless it is not known.
  [[nodiscard]] static std::optional<double> hertz(const FrameInfo& frame,
                                                   std::optional<std::size_t> field);

  RecordedStream stream_;
  std::string name_;
  StreamOrigin origin_;
  nlohmann::ordered_json metadata_;
  StatedSignal stated_;
  /// What the metadata of the acquisition in progress states.
  StatedSignal acquired_;
  SampleLayout layout_;
  MetadataText text_;

  std::optional<std::size_t> seconds_field_;
  std::optional<std::size_t> picoseconds_field_;
  std::optional<std::size_t> rate_field_;
  std::optional<std::size_t> frequency_field_;
  /// A change in any of these fields is a retune.
  std::vector<std::size_t> tuning_fields_;
  /// The rate that the stream gave first, and the one that it gives now.
  std::optional<double> rate_;
  std::optional<double> current_rate_;

  std::uint64_t frames_ = 0;
  std::size_t relay_ = 0;
  std::map<std::size_t, Last> last_;
  /// Whether `acquired_` has another rate or frequency than it had at the last frame.
  bool is_retuned_ = false;
  bool is_cut_short_ = false;
  bool warned_of_rate_ = false;
};

}  // namespace headrace::sigmf
