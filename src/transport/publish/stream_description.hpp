#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/guarded.hpp"
#include "core/stream_origin.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// The facts of a stream that a publisher may learn only from the frames that it passes on. The
/// fields and the marks never change once a frame has been published.
struct StreamDescription {
  std::vector<std::string> fields;
  bool marks_invalid = false;
  StreamOrigin origin;
};

/// A hub's description of its stream, which any thread may read or change.
class SharedDescription {
 public:
  SharedDescription(StreamInfo stream, const StreamOrigin& origin) : stream_(std::move(stream)) {
    set({stream_.fields, stream_.marks_invalid, origin});
    set_stages(stream_.stages);
  }

  void set(const StreamDescription& description) { latest_.set(description); }
  void set_stages(const std::vector<StageInfo>& stages) { stages_.set(stages); }
  /// Sets the stream, its origin, and the rule for the shards of `place`.
  void fill(protocol::Welcome& welcome, const Place& place = {}) const {
    const StreamDescription latest = latest_.get();
    welcome.stream = stream_;
    welcome.stream.stages = stages_.get();
    welcome.stream.fields = latest.fields;
    welcome.stream.marks_invalid = latest.marks_invalid;
    welcome.origin = latest.origin.json();
    welcome.shard_rule = ShardRule::of(latest.origin.id_step, place);
  }
  [[nodiscard]] protocol::StreamUpdate update() const {
    const StreamDescription latest = latest_.get();
    return {latest.fields, latest.marks_invalid, latest.origin.json()};
  }

 private:
  StreamInfo stream_;
  Guarded<StreamDescription> latest_;
  Guarded<std::vector<StageInfo>> stages_;
};

}  // namespace headrace
