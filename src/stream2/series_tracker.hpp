#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/ledger.hpp"
#include "core/log.hpp"
#include "core/stream_event.hpp"
#include "stream2/frame_format.hpp"
#include "stream2/message.hpp"

namespace headrace::stream2 {

/// Turns messages into acquisitions with frames in order, and accounts for what is missing or out
/// of place. docs/stream2.md gives its rules. It has no I/O and no clock.
class SeriesTracker {
 public:
  /// An image that follows a gap waits within these limits for the ones before it.
  static constexpr Duration kReorderTime = 200ms;
  static constexpr std::size_t kMostHeld = 256;
  static constexpr std::size_t kMostHeldBytes = 64 * kMiB;
  /// A series that has all its images waits this long for its end message.
  static constexpr Duration kTimeForEnd = 1s;

  struct Frame {
    Image image;
    std::uint32_t restarts;
    std::uint64_t lost_before;
  };
  using Result = std::variant<StreamEvent, Frame>;

  /// `timeout` is the silence after which a series that has had images is over.
  SeriesTracker(FrameFormat format, std::optional<Duration> timeout, const log::Logger& logger);

  void take(Message message, Time time);
  /// Call this when no message is waiting.
  void idle(Time time);
  /// Ends the stream.
  void finish();

  /// The caller takes these from the front.
  [[nodiscard]] std::deque<Result>& results() { return results_; }
  [[nodiscard]] std::uint64_t lost() const { return lost_; }
  /// A message is counted, and is `received`, once its fate is known.
  [[nodiscard]] const PacketCounts& counts() const { return counts_; }

 private:
  struct Series {
    SeriesName name;
    AcquisitionInfo info;
    FrameCounts frames;
    /// Every lower id has been passed on, or is missing.
    std::uint64_t next = 0;
    /// Every lower id is known to belong to the series.
    std::uint64_t due = 0;
    std::optional<Time> last_image;
    /// Why images were refused.
    std::string misfit;
    bool open = true;
    bool had_end = false;
  };

  void take_start(Start start);
  void take_image(Image image);
  void take_end(const End& end);
  void refuse(const Image& image, const std::string& why);
  void place(Image image);

  void begin(SeriesName name, AcquisitionInfo info, std::uint64_t first_id);
  /// Begins the series of `unannounced_`.
  void begin_unannounced();
  void drop_unannounced();
  void close_without_end();
  void close(std::string error = "");
  /// Passes on the images that are next, and those that have waited enough.
  void release(Time arrived_by);
  void skip_to(std::uint64_t id);
  void count(std::uint64_t PacketCounts::* fate);
  [[nodiscard]] bool is_open(const SeriesName& name) const {
    return series_.open && series_.name == name;
  }

  FrameFormat format_;
  std::optional<Duration> timeout_;
  log::Throttle log_;
  /// The latest series. Before the first, its acquisition's id is 0.
  Series series_{.open = false};
  std::optional<SeriesName> previous_;
  std::map<std::uint64_t, Image> held_;
  std::size_t held_bytes_ = 0;
  /// An image of another series than the open one. The next message shows whether it is a stray,
  /// or whether both an end and a start were lost.
  std::optional<Image> unannounced_;
  /// The channels of the latest start message.
  std::vector<std::string> channel_order_;
  bool warned_of_channels_ = false;

  std::deque<Result> results_;
  std::uint64_t lost_ = 0;
  PacketCounts counts_;
};

}  // namespace headrace::stream2
