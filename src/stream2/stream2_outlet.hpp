#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/stream_origin.hpp"
#include "memory/outlet.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// The key `output.stream2` of a pipeline file.
struct Stream2OutputOptions {
  /// `stream` describes the frames that the relay puts out. Throws InputError.
  static Stream2OutputOptions read(const Setting& stream2, const StreamInfo& stream);

  /// A ZeroMQ endpoint.
  std::string bind;
  /// A JSON object with fields for every start message.
  std::string start = "{}";
};

struct Stream2OutletContext {
  const StreamInfo& stream;
  const StreamOrigin& origin;
  const FramePool& pool;
  WhenFull when_full;
  std::optional<Duration> close_timeout;
  std::optional<int> gpu;
};

/// Sends the relay's frames as DECTRIS stream2 messages. Reports count it as the group
/// `output:stream2`.
std::unique_ptr<Outlet> open_stream2_outlet(const Stream2OutputOptions& options,
                                            const Stream2OutletContext& context);

}  // namespace headrace
