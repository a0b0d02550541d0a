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

TEST_F(HealthOf, TheBusiestStageIsNamedOnlyIfTheStagesLimitTheStream) {
  report.made = earlier.made + 5s;
  report.stages = {{"stages.0 (convert)", 200ms}, {"stages.1 (python m:f)", 1s}};
  report.packets.no_buffer = 50;
  expect("losing process", "compute on");
  report.stages[1].busy = 4500ms;
  expect("losing process", R"(dropped: the stage stages.1 \(python m:f\) is too slow.* 90%)");
  report.packets.no_buffer = 0;
  expect("flowing ", "Nothing is being lost");
  report.elapsed = 5s;
  EXPECT_THAT(report.json() + report.ledger(), testing::Not(testing::HasSubstr("too slow")));
  report.packets.lost_before_receive = 50;
  EXPECT_THAT(report.ledger(), testing::HasSubstr("Bottleneck: the stage stages.1"));
  expect("losing process", "python m:f");
  report.packets = {};
  report.live = false;
  expect("held_back process", "The stream waits: .*python m:f");
  report.health = health_of(report, earlier);
  EXPECT_THAT(report.progress(earlier, 1s), testing::EndsWith("at process: stages.1 (python m:f)"));
  report.outputs_stalled = true;
  expect("held_back deliver", "the output is full");
  EXPECT_EQ(health_of(report, earlier).stage, "");
}

TEST_F(HealthOf, ASourceOfFramesHasNoPacketsToBlame) {
  report.from_frames = true;
  report.packets = {};
  expect("flowing ", "Nothing is being lost");
  EXPECT_THAT(report.ledger(), testing::Not(testing::HasSubstr("ackets")));
  report.frames.missing = 3;
  expect("losing receive", "lost or incomplete upstream");
  report.source_held_back = true;
  expect("losing process", "takes them too slowly: compute on");
  report.made = earlier.made + 5s;
  report.stages = {{"stages.0 (python m:f)", 5s}};
  expect("losing process", "takes them too slowly: .*python m:f");
  report.outputs_stalled = true;
  expect("losing deliver", "takes them too slowly: the output is full");
  report.source_recorded = true;
  expect("losing receive", "when they were recorded");
  report = earlier;
  report.from_frames = true;
  expect("idle ", "No frames are arriving");
}

TEST(OverloadWatch, NamesAStageWhoseOverloadBeganJustBeforeALook) {
  OverloadWatch watch;
  Report report;
  report.live = true;
  report.elapsed = 1h;
  report.stages = {{"stages.0 (python m:f)"}};
  testing::internal::CaptureStderr();
  for (const Duration busy : {0ms, 100ms, 1000ms}) {
    report.made += 1s;
    report.stages[0].busy += busy;
    report.packets.no_buffer += busy > 0s ? 100 : 0;
    watch.look(report, report.made);
  }
  log::flush();
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("warning: 200 packets dropped[^\n]*python m:f[^\n]*\n"));
}

}  // namespace
}  // namespace headrace
