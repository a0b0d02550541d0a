#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "control/commands.hpp"
#include "memory/outlet.hpp"
#include "record/recording.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// The key `record.history` of a pipeline file.
struct HistoryOptions {
  /// Throws InputError.
  static HistoryOptions read(const Setting& history);

  Duration span{};
  /// Without it, the history takes what it needs, up to a default limit.
  std::optional<std::uint64_t> memory;
};

/// Keeps the stream's last seconds, and writes them to a recording on request. It is no group of
/// the report, since a frame that it lacks is not lost to the stream.
class History : public Outlet, public DumpControl {
 public:
  static std::unique_ptr<History> open(const HistoryOptions& options, const RecordOptions& record,
                                       const RecordedStream& stream, const FramePool& pool,
                                       std::optional<int> gpu);
};

}  // namespace headrace
