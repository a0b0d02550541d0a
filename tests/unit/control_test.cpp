// The control server, in front of a relay whose commands take as long as the test likes.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "control/control_server.hpp"
#include "core/guarded.hpp"
#include "discovery/http_call.hpp"

namespace headrace {
namespace {

using testing::HasSubstr;

class SlowRelay final : public AcquisitionControl, public StageControl {
 public:
  [[nodiscard]] Progress progress(std::uint64_t) const override {
    Progress progress;
    progress.state = state_;
    ++asked;
    return progress;
  }
  [[nodiscard]] std::vector<Progress> latest(std::size_t) const override { return {}; }
  void on_over(std::function<void()> notify) override { notify_.set(notify); }
  std::uint64_t arm(AcquisitionInfo info, const std::filesystem::path&,
                    std::optional<Duration>) override {
    if (info.frames == 13) throw Error("the disk has gone");
    return 1;
  }
  void end(std::uint64_t) override {
    state_ = Progress::State::done;
    notify_.get()();
  }

  [[nodiscard]] std::vector<StageInfo> stages() const override { return {{"veto", "{}"}}; }
  void change(std::size_t, const std::string&) override {
    ++changes;
    may_change.wait_for(60s);
  }

  mutable std::atomic<int> asked{0};
  std::atomic<int> changes{0};
  std::promise<void> allow_changes;
  std::shared_future<void> may_change = allow_changes.get_future();

 private:
  std::atomic<Progress::State> state_{Progress::State::armed};
  Guarded<std::function<void()>> notify_;
};

class ControlRequests : public testing::Test {
 protected:
  std::future<HttpReply> ask(std::string_view method, std::string_view path,
                             const std::string& body = "") {
    return std::async(std::launch::async, [=, address = server->address()] {
      return send_request(address, {method, "localhost", path, body},
                          give_up_after(60s, [] { return false; }));
    });
  }

  static void await(const std::function<bool()>& condition) {
    for (const Time deadline = now() + 60s; !condition(); std::this_thread::sleep_for(1ms))
      ASSERT_LT(now(), deadline);
  }

  static bool is_answered(const std::future<HttpReply>& reply) {
    return reply.wait_for(0s) == std::future_status::ready;
  }

  SlowRelay relay;
  std::unique_ptr<ControlServer> server =
      ControlServer::open({Address::parse("127.0.0.1:0"), {}, {}}, {relay, relay, nullptr});
};

TEST_F(ControlRequests, ASlowChangeAndALongWaitHoldUpNothingElse) {
  auto change = ask("PATCH", "/stages/0", "{}");
  auto wait = ask("GET", "/acquisitions/1?wait=1h");
  await([&] { return relay.changes == 1 && relay.asked > 0; });
  EXPECT_EQ(ask("GET", "/stages").get().status, 200);
  EXPECT_EQ(ask("POST", "/acquisitions", "{}").get().status, 201);
  EXPECT_THAT(ask("GET", "/acquisitions/1?wait=5ms").get().body, HasSubstr("armed"));
  EXPECT_FALSE(is_answered(wait));
  EXPECT_THAT(ask("DELETE", "/acquisitions/1").get().body, HasSubstr("done"));
  EXPECT_THAT(wait.get().body, HasSubstr("done"));
  EXPECT_FALSE(is_answered(change));
  relay.allow_changes.set_value();
  EXPECT_EQ(change.get().status, 200);
}

TEST_F(ControlRequests, OnlySoManyChangesAreQueued) {
  std::vector<std::future<HttpReply>> replies(65);
  for (auto& reply : replies) reply = ask("PATCH", "/stages/0", "{}");
  await([&] { return std::ranges::any_of(replies, is_answered); });
  relay.allow_changes.set_value();
  std::vector<int> statuses;
  statuses.reserve(replies.size());
  for (auto& reply : replies) statuses.push_back(reply.get().status);
  EXPECT_EQ(std::ranges::count(statuses, 429), 1);
  EXPECT_EQ(std::ranges::count(statuses, 200), 64);
  EXPECT_EQ(relay.changes, 64);
}

TEST_F(ControlRequests, ACommandThatFailsLeavesTheNextWorking) {
  const HttpReply failed = ask("POST", "/acquisitions", R"({"frames": 13})").get();
  EXPECT_EQ(failed.status, 500);
  EXPECT_THAT(failed.body, HasSubstr("the disk has gone"));
  EXPECT_EQ(ask("POST", "/acquisitions", "{}").get().status, 201);
}

TEST_F(ControlRequests, AWaitingClientIsAnsweredWhenTheServerGoes) {
  auto wait = ask("GET", "/acquisitions/1?wait=1h");
  await([&] { return relay.asked > 0; });
  server.reset();
  EXPECT_THAT(wait.get().body, HasSubstr("armed"));
}

}  // namespace
}  // namespace headrace
