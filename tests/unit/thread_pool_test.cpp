#include "core/thread_pool.hpp"

#include <gmock/gmock.h>

#include <latch>
#include <numeric>
#include <set>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "core/task_queue.hpp"

namespace headrace {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(ThreadPool, MoreCallersThanOffersEachVisitEveryIndexOnce) {
  ThreadPool pool("test", 3);
  const auto call = [&] {
    for (std::size_t count = 0; count < 200; ++count) {
      std::vector<int> visits(count);
      std::vector<std::size_t> by_worker(std::min<std::size_t>(count, pool.size()));
      pool.parallel_for(count, [&](std::size_t index, unsigned worker) {
        ++visits[index];
        ++by_worker.at(worker);
      });
      pool.parallel_ranges(count, count * 50'000, [&](std::size_t first, std::size_t end) {
        for (; first < end; ++first) ++visits[first];
      });
      EXPECT_THAT(visits, Each(2));
      EXPECT_EQ(std::reduce(by_worker.begin(), by_worker.end()), count);
    }
  };
  std::deque<NamedThread> callers;
  while (callers.size() < 6) callers.emplace_back("caller", call);
  for (NamedThread& caller : callers) caller.join();
}

TEST(ThreadPool, SleepingHelpersJoinAndTheirErrorReachesTheCaller) {
  ThreadPool pool("test", 4);
  const auto caller = std::this_thread::get_id();
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(5ms);
    std::atomic<unsigned> arrived{0};
    const auto meet = [&](std::size_t, unsigned) {
      ++arrived;
      for (const Time deadline = now() + 30s; arrived < 4 && now() < deadline;)
        std::this_thread::sleep_for(100us);
      if (arrived == 4 && std::this_thread::get_id() != caller) fail("from a helper");
    };
    EXPECT_THAT([&] { pool.parallel_for(4, meet); }, ThrowsMessage<Error>(HasSubstr("helper")));
  }
}

TEST(TaskQueue, RunsInOrderOnOneOtherThread) {
  std::vector<int> order;
  std::set<std::thread::id> threads;
  std::latch gate(1);
  TaskQueue queue("test", {});
  queue.post([&] { gate.wait(); });
  for (int task = 0; task < 100; ++task) {
    queue.post([&, task] {
      order.push_back(task);
      threads.insert(std::this_thread::get_id());
    });
  }
  EXPECT_EQ(queue.completed(), 0);
  gate.count_down();
  queue.wait_for(queue.posted());
  EXPECT_EQ(queue.completed(), 101);
  EXPECT_EQ(order.size(), 100);
  EXPECT_TRUE(std::ranges::is_sorted(order));
  EXPECT_EQ(threads.size(), 1);
}

TEST(TaskQueue, ReportsEarlierTasksAndThenAFailureAndRunsNoMore) {
  bool ran = false;
  TaskQueue queue("test", {});
  queue.post([] {});
  queue.post([] { fail("out of luck"); });
  queue.post([&] { ran = true; });
  queue.wait();
  EXPECT_EQ(queue.completed(), 1);
  EXPECT_THAT([&] { queue.completed(); }, ThrowsMessage<Error>(HasSubstr("out of luck")));
  queue.wait_for(1);
  EXPECT_THROW(queue.wait_for(2), Error);
  EXPECT_FALSE(ran);
}

}  // namespace
}  // namespace headrace
