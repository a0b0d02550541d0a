// Tests which streams can be joined, and what the joined one is like.
#include "transport/join/joined_stream.hpp"

#include <gmock/gmock.h>

#include "headrace/subscriber.hpp"

namespace headrace::test {
namespace {

// Programs written before SubscriberModes may give DecideInNext as bare braces.
template <typename S>
constexpr bool kTakesBraces = requires(std::vector<std::string> addresses) {
  S(addresses, {}, {});
  S(addresses, {}, {1});
  S(addresses, {}, {.ahead = 2});
  S(addresses, {}, {.follow = true, .join = Joining{}});
};
static_assert(kTakesBraces<Subscriber>);

RelayStream relay_named(const std::string& name) {
  return {name,
          {.dtype = DType::int16, .shape = {4, 8}},
          StreamOrigin{.id_step = 2, .id_period = 256, .timed = true}};
}

TEST(JoinedStream, StacksTheRelaysThatHaveYetToConnectToo) {
  RelayStream one = relay_named("one");
  one.origin = StreamOrigin{.id_period = 256, .parts = PartGrid{.rows = 2}};
  const auto [stream, origin] = joined_stream({&one, 1}, 3);
  EXPECT_THAT(stream.shape, testing::ElementsAre(3, 4, 8));
  EXPECT_EQ(origin.parts.value_or(PartGrid()).rows, 6);
  EXPECT_EQ(origin.id_period, 256);
}

TEST(JoinedStream, ARelayWithoutAnOriginIsLiveAndBorrowsThePeriod) {
  std::vector relays{relay_named("old"), relay_named("new")};
  relays[0].origin.reset();
  const StreamOrigin both = joined_stream(relays).origin;
  EXPECT_TRUE(both.timed && both.period_known && !both.waits);
  EXPECT_THAT((std::array{both.id_step, both.id_period}), testing::ElementsAre(2, 256));
  relays.pop_back();
  EXPECT_FALSE(joined_stream(relays).origin.period_known);
  relays[0].stream.test_pattern = R"({"id_period": 65536})";
  EXPECT_EQ(joined_stream(relays).origin.id_period, 65536);
}

TEST(JoinedStream, NamesTheRelaysAndHowTheyDiffer) {
  const auto expect_refusal = [](const std::string& why, const auto& change) {
    std::vector relays{relay_named("one"), relay_named("two")};
    change(relays[1]);
    EXPECT_THAT([&] { joined_stream(relays); },
                testing::ThrowsMessage<InputError>(testing::ContainsRegex("two.*" + why)));
  };
  expect_refusal("type: int16 and uint8", [](auto& relay) { relay.stream.dtype = DType::uint8; });
  expect_refusal("fields", [](auto& relay) { relay.stream.fields = {"pulse"}; });
  expect_refusal("invalid value", [](auto& relay) { relay.stream.marks_invalid = true; });
  expect_refusal("step", [](auto& relay) { relay.origin->id_step = 1; });
  expect_refusal("period", [](auto& relay) { relay.origin->id_period = 512; });
  expect_refusal("sparse", [](auto& relay) { relay.stream.sparse = relay.stream.varies = true; });
  expect_refusal("at most", [](auto& relay) { relay.stream.shape = {1U << 29U}; });
}

TEST(JoinedStream, AbsentIntegersAreMarkedOnlyIfTheStreamMarks) {
  const auto blank = [](DType dtype, bool marks) {
    const auto bytes = blank_element({.dtype = dtype, .marks_invalid = marks});
    return std::to_integer<int>(bytes.at(0)) | std::to_integer<int>(bytes.at(1)) << 8;
  };
  EXPECT_EQ(blank(DType::int16, false), 0);
  EXPECT_EQ(blank(DType::int16, true), 0x8000);
  EXPECT_EQ(blank(DType::uint16, true), 0xffff);
}

}  // namespace
}  // namespace headrace::test
