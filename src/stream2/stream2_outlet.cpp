#include "stream2/stream2_outlet.hpp"

#include "core/fail.hpp"

namespace headrace {

Stream2OutputOptions Stream2OutputOptions::read(const Setting& stream2, const StreamInfo&) {
  stream2.refuse("it is not built yet");
}
std::unique_ptr<Outlet> open_stream2_outlet(const Stream2OutputOptions&,
                                            const Stream2OutletContext&) {
  fail("stream2 is not built yet");
}

}  // namespace headrace
