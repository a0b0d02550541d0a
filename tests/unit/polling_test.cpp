#include "core/polling.hpp"

#include <gmock/gmock.h>
#include <sched.h>
#include <sys/resource.h>

#include <atomic>
#include <thread>

#include "core/doorbell.hpp"
#include "core/log.hpp"
#include "engine/batch_timer.hpp"
#include "support.hpp"

namespace headrace::test {
namespace {

long sleeps_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

TEST(Polling, AThreadThatPollsWaitsWithoutSleeping) {
  // Each test has its own thread, which remembers nothing of a shortage of cores.
  std::jthread([] {
    Doorbell doorbell;
    {
      const Polling polling(true);
      const long before = sleeps_of_this_thread();
      const Time began = now();
      doorbell.wait(2ms);
      EXPECT_GE(now() - began, 2ms);
      doorbell.notify();
      doorbell.wait(1h);
      pause_for(1h);
      EXPECT_EQ(sleeps_of_this_thread(), before);
      EXPECT_FALSE(doorbell.notified());
    }
    const long before = sleeps_of_this_thread();
    doorbell.wait(20ms);
    EXPECT_GT(sleeps_of_this_thread(), before);
  }).join();
}

TEST(Polling, AThreadWhoseCoreIsTakenWarnsAndSleeps) {
  std::jthread([] {
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    const std::jthread busy([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    });
    std::string warning;
    const log::Logger logger([&](std::string_view line) { warning = line; });
    const Polling polling(true, &logger);
    EXPECT_FALSE(poll_until([] { return false; }, now() + 30s));
    EXPECT_FALSE(thread_polls());
    EXPECT_THAT(warning, testing::HasSubstr("more cores"));
  }).join();
}

TEST(BatchTimer, AnIdleRelaySendsABatchAtOnceUnlessItHasJustSentOne) {
  const Time start{1h};
  BatchTimer timer({2ms, 500us});
  timer.note_begun(start);
  EXPECT_LE(timer.due(true), start);
  EXPECT_EQ(timer.due(false), start + 2ms);
  timer.note_sealed(start);
  timer.note_begun(start + 10us);
  EXPECT_EQ(timer.due(true), start + 500us);
}

}  // namespace
}  // namespace headrace::test
