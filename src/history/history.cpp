#include "history/history.hpp"

#include "core/fail.hpp"

namespace headrace {

HistoryOptions HistoryOptions::read(const Setting& history) {
  history.refuse("it is not built yet");
}
std::unique_ptr<History> History::open(const HistoryOptions&, const RecordOptions&,
                                       const RecordedStream&, const FramePool&,
                                       std::optional<int>) {
  fail("history is not built yet");
}

}  // namespace headrace
