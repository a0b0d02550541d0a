#pragma once

#include <memory>
#include <optional>

#include "record/recording_reader.hpp"
#include "source/frame_source.hpp"

namespace headrace {

/// `speed` is a multiple of the recorded pace. Without it, frames go as fast as they are taken.
std::unique_ptr<FrameFeed> make_recording_feed(RecordingReader& reader, std::optional<double> speed,
                                               const FrameFeedContext& context);

}  // namespace headrace
