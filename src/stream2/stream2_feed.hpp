#pragma once

#include <memory>
#include <optional>
#include <string>

#include "source/frame_source.hpp"
#include "stream2/frame_format.hpp"
#include "stream2/receiver.hpp"

namespace headrace::stream2 {

struct FeedOptions {
  std::string endpoint;
  FrameFormat format;
  /// As in SeriesTracker.
  std::optional<Duration> timeout;
  /// The connection on which the format was learnt. If there is none, `open` connects.
  std::shared_ptr<Receiver> receiver;
};

std::unique_ptr<FrameFeed> make_feed(FeedOptions options, const FrameFeedContext& context);

}  // namespace headrace::stream2
