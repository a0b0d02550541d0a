// A source that gives whole frames instead of packets, so that the pipeline needs no layout.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/frame_burst.hpp"
#include "core/ledger.hpp"
#include "core/log.hpp"
#include "core/stream_origin.hpp"

namespace headrace {

/// The relay's choices for this machine, which a source needs to make its feed.
struct FrameFeedContext {
  /// The GPU that will read the frames, if any. They may then be in any kind of memory, of which
  /// pageable host memory is the slowest. Otherwise they must be in host memory.
  std::optional<int> gpu;
  /// The kind of memory that the frames are copied to.
  MemoryKind memory;
  /// `source.ring`: how many bytes of frames may be on their way into the engine.
  std::optional<std::size_t> ring_bytes;
  /// The size of the engine's batches, in frames.
  std::uint32_t batch;
  bool low_latency;
  log::Logger log;
};

/// One thread calls `read` over and over, and queues the bursts for the engine. A feed must keep
/// these rules.
///
/// - Memory. The queue has no limit, so the feed bounds the bursts that are alive at once. The
///   engine drops a burst on its own thread, and before the feed is destroyed.
/// - Frames. They are of the source's `stream`. `restarts` and `lost_before` never fall, and ids
///   rise unless `restarts` does. Missing ranges are in order, and their bytes are blanked.
/// - Stopping. Once `stopping()` is true, the feed must soon end.
///
/// An exception from `read` ends the run with that error, after the frames that came before it.
class FrameFeed {
 public:
  virtual ~FrameFeed() = default;

  /// The relay calls this once, when its consumers are there, and before the first `read`.
  virtual void open() {}
  /// Waits for at most `timeout`, and returns nothing if no frame has come.
  virtual std::optional<FrameBurst> read(Duration timeout) = 0;
  /// Whether `read` has returned the last frames.
  [[nodiscard]] virtual bool ended() const = 0;
  /// How many frames the stream has lost so far. At the end, this includes any after the last.
  [[nodiscard]] virtual std::uint64_t lost() const = 0;
  /// Remarks for the report, in sentences. The thread that called `open` may call this at any time.
  [[nodiscard]] virtual std::vector<std::string> notes() const { return {}; }
  /// The fates of the messages that brought the frames, if the source has any. Any thread may call
  /// this.
  [[nodiscard]] virtual PacketCounts messages() const { return {}; }
  /// Asks the feed to end. Any thread may call it.
  void stop() { stopping_ = true; }

 protected:
  [[nodiscard]] bool stopping() const { return stopping_; }

 private:
  std::atomic<bool> stopping_{false};
};

/// The `source` section of a pipeline file, read and checked, with the stream that it will give.
class FrameSource {
 public:
  virtual ~FrameSource() = default;

  /// Its frames have one type and shape, and may be sparse.
  [[nodiscard]] virtual const StreamInfo& stream() const = 0;
  /// `waits` and `recorded` also choose the defaults of `output.when_full` and `output.wait_for`.
  [[nodiscard]] virtual StreamOrigin origin() const = 0;
  /// For `run --check` and the log, such as "recording scan.h5".
  [[nodiscard]] virtual std::string describe() const = 0;
  /// The source outlives the feed.
  [[nodiscard]] virtual std::unique_ptr<FrameFeed> make_feed(
      const FrameFeedContext& context) const = 0;
};

}  // namespace headrace
