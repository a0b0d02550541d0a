// Stands in for the source and the output in a build without ZeroMQ and libcbor.
#include "source/source_table.hpp"
#include "stream2/stream2_outlet.hpp"

namespace headrace {
namespace {

constexpr std::string_view kNoStream2 =
    "this build has no stream2; install ZeroMQ and libcbor, and build with -DHEADRACE_STREAM2=ON";

std::unique_ptr<FrameSource> refuse_stream2_source(const FrameSourceRequest& request) {
  request.setting.refuse(kNoStream2);
}

}  // namespace

SourceType source_types::stream2() {
  return {{"connect", "dtype", "shape", "channel", "compression"}, refuse_stream2_source};
}

Stream2OutputOptions Stream2OutputOptions::read(const Setting& stream2, const StreamInfo&) {
  stream2.refuse(kNoStream2);
}

std::unique_ptr<Outlet> open_stream2_outlet(const Stream2OutputOptions&,
                                            const Stream2OutletContext&) {
  reject("{}", kNoStream2);
}

}  // namespace headrace
