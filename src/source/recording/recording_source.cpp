// The `recording` source: a file that `--save` wrote.
#include "source/source_table.hpp"

namespace headrace {
namespace {

std::unique_ptr<FrameSource> read_recording(const FrameSourceRequest& request) {
  request.setting.refuse("this build cannot replay recordings");
}

}  // namespace

SourceType source_types::recording() { return {{"path"}, read_recording}; }

}  // namespace headrace
