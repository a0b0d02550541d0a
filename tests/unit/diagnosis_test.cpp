#include "pipeline/diagnosis.hpp"

#include <gmock/gmock.h>

#include <algorithm>

namespace headrace {
namespace {

std::string warnings_of_a_day(bool outputs_stalled) {
  OverloadWatch watch;
  Report report;
  report.device = "cpu";
  testing::internal::CaptureStderr();
  for (Duration elapsed{}; elapsed < 24h; elapsed += 1s) {
    report.packets.no_buffer += 100;
    report.packets.lost_before_receive += outputs_stalled ? 100 : 0;
    watch.look(report, outputs_stalled, Time(elapsed));
  }
  return testing::internal::GetCapturedStderr();
}

TEST(OverloadWatch, NamesTheOneStageThatIsFullAndSettlesAtOnceAnHour) {
  for (const bool outputs_stalled : {false, true}) {
    const std::string said = warnings_of_a_day(outputs_stalled);
    EXPECT_EQ(std::ranges::count(said, '\n'), 32);  // Ten within 86 minutes, then hourly.
    EXPECT_EQ(said.find("the output is full") != std::string::npos, outputs_stalled);
    EXPECT_EQ(said.find("compute on cpu") != std::string::npos, !outputs_stalled);
    EXPECT_THAT(said, testing::Not(testing::HasSubstr("kernel")));
  }
}

}  // namespace
}  // namespace headrace
