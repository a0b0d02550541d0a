#include "report/diagnosis.hpp"

#include <gmock/gmock.h>

#include <algorithm>

#include "core/stderr_queue.hpp"

namespace headrace {
namespace {

std::string warnings_of_a_day(bool outputs_stalled) {
  OverloadWatch watch;
  Report report;
  report.device = "cpu";
  report.outputs_stalled = outputs_stalled;
  testing::internal::CaptureStderr();
  for (Duration elapsed{}; elapsed < 24h; elapsed += 1s) {
    report.packets.no_buffer += 100;
    report.packets.lost_before_receive += outputs_stalled ? 100 : 0;
    watch.look(report, Time(elapsed));
  }
  log::flush();
  return testing::internal::GetCapturedStderr();
}

TEST(OverloadWatch, NamesTheOneStageThatIsFullAndSettlesAtOnceAnHour) {
  for (const bool outputs_stalled : {false, true}) {
    const std::string warnings = warnings_of_a_day(outputs_stalled);
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 32);  // Ten within 86 minutes, then hourly.
    EXPECT_EQ(warnings.find("the output is full") != std::string::npos, outputs_stalled);
    EXPECT_EQ(warnings.find("compute on cpu") != std::string::npos, !outputs_stalled);
    EXPECT_THAT(warnings, testing::Not(testing::HasSubstr("kernel")));
  }
}

struct HealthOf : testing::Test {
  HealthOf() {
    earlier.groups = {{"look", {.delivered = 10}}, {"main", {.delivered = 10}}};
    earlier.connections = {{"a", "look"}, {"b", "main"}};
    earlier.live = true;
    report = earlier;
    report.packets = {.received = 400, .placed = 400};
    report.frames = {.complete = 100, .published = 100};
  }

  void expect(const std::string& state_and_step, const char* words) const {
    const Health health = health_of(report, earlier);
    EXPECT_EQ(health.state_name() + std::string(" ") + health.bottleneck_name(), state_and_step);
    EXPECT_THAT(health.text, testing::ContainsRegex(words));
  }

  Report earlier;
  Report report;
};

TEST_F(HealthOf, TheLargestLossComesFirst) {
  report.packets.malformed = 1;
  expect("flowing ", "some packets fit none");
  report.groups["main"].no_credit = 90;
  report.frames.missing = 5;
  expect("losing deliver", "^Group main .* Add consumers to it. Also: Packets never reach");
  report.packets.lost_before_receive = 4000;
  expect("losing receive", "rmem_max.* Also: Group main");
}

TEST_F(HealthOf, AGroupThatLeftHidesNothing) {
  report.connections.front().present = false;
  report.groups["look"].no_consumer = 100;
  expect("unclaimed deliver", "Group look");
  report.groups["main"].no_credit = 1;
  expect("losing deliver", "^Group main");
  report.connections.back().present = false;
  expect("losing deliver", "^Group look .* Start one");
}

TEST_F(HealthOf, AStalledOutputNamesWhatHoldsIt) {
  report.outputs_stalled = true;
  report.groups["look"].delivered = 100;
  expect("held_back deliver", "group main");
  report.groups[kFileGroup].delivered = 3;
  report.packets.no_buffer = 50;
  expect("losing deliver", "the disk.*when_full: drop");
}

TEST_F(HealthOf, SlowStagesAndVetoesAreToldApart) {
  report.frames = {.complete = 100, .vetoed = 100};
  expect("flowing ", "veto every frame");
  report.packets.no_buffer = 50;
  expect("losing process", "too slow for the stream");
}

}  // namespace
}  // namespace headrace
