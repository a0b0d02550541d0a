// Tests events and compressed frames on their way from real hubs to subscribers.
#include <fmt/ranges.h>

#include <list>
#include <random>

#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "delivery_rig.hpp"
#include "transport/publish/event_log.hpp"
#include "transport/publish/hub.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace::test {
namespace {

using Kind = StreamEvent::Kind;
using Words = std::vector<std::string>;
using testing::HasSubstr;

constexpr std::uint64_t kPlainBytes = 1000;

std::vector<StageInfo> values_of(std::uint64_t value) {
  return {{"threshold", fmt::format(R"({{"v":{}}})", value)}};
}

/// Plays a relay's engine. Scripts and transcripts have the same words: "(7" and "7)" for the start
/// and the end of acquisition 7, "=2" for a change to the value 2, and a number for a frame's id.
class ScriptedRelay {
 public:
  explicit ScriptedRelay(WhenFull when_full = WhenFull::wait, bool compressed = false)
      : compressed_(compressed) {
    StreamInfo stream{DType::uint16, {kPlainBytes / 2}, values_of(0)};
    if (compressed) describe_as_compressed(stream);
    hub_ = Hub::open({.listen = Address::parse("127.0.0.1:0"),
                      .stream = stream,
                      .batch_bytes = 8 * kPlainBytes,
                      .when_full = when_full,
                      .pool_bytes = 16 * kMiB,
                      .log = log::Logger([](std::string_view) {})});
  }

  Hub& hub() { return *hub_; }
  [[nodiscard]] std::string address() const { return hub_->address().text(); }

  Subscriber subscribe(SubscriberOptions options = {}) {
    options.memory = MemoryKind::host;
    options.capacity_bytes = kMiB;
    options.log = [](std::string_view) {};
    Subscriber subscriber(address(), options);
    EXPECT_TRUE(eventually([&] { return subscriber.stream().has_value(); }));
    return subscriber;
  }

  void play(const Words& script, const std::string& metadata = "{}") {
    for (const std::string& word : script) {
      if (word.front() == '=') {
        announce({.kind = Kind::change, .stages = values_of(std::stoull(word.substr(1)))});
      } else if (word.front() == '(' || word.back() == ')') {
        const bool starts = word.front() == '(';
        announce({starts ? Kind::start : Kind::end,
                  {.id = std::stoull(word.substr(starts ? 1 : 0)), .metadata = metadata}});
      } else {
        publish(std::stoull(word), 1);
      }
    }
  }

  void publish(std::uint64_t first, std::size_t count, const std::vector<ByteRange>& missing = {}) {
    const std::size_t room = round_up<std::size_t>(bslz4::most_bytes(kPlainBytes), 16);
    FrameBatch batch{present(hub_->pool().borrow(1, count * room, kDeadline))};
    std::byte* at = batch.memory.data();
    for (std::uint64_t id = first; id < first + count; ++id) {
      FrameInfo frame{.id = id, .size = kPlainBytes, .missing = missing};
      if (compressed_) {
        lay_out_compressed(frame, bslz4::compress(marks_of(id, kPlainBytes), 2, {at, room}));
      } else {
        mark(at, kPlainBytes, id, MemoryKind::host);
      }
      at += frame.size;
      batch.frames.push_back(frame);
      batch.lost_before.push_back(0);
    }
    hub_->publish(std::make_shared<const FrameBatch>(std::move(batch)));
  }

  void announce(StreamEvent event) {
    hub_->announce(std::make_shared<const StreamEvent>(std::move(event)));
  }

 private:
  bool compressed_;
  std::unique_ptr<Hub> hub_;
};

/// Writes down what a subscriber gets, and checks that each batch agrees with the events before it.
struct Transcript {
  /// Reads until the stream ends, or until it has that many more words.
  Words read(std::size_t count = SIZE_MAX) {
    Words words;
    while (words.size() < count) {
      const auto item = subscriber.receive(kDeadline);
      if (!item) break;
      std::visit([&](const auto& one) { note(one, words); }, *item);
    }
    return words;
  }

  void note(const Batch& batch, Words& words) const {
    const std::optional<RelayEvent> start = batch.acquisition();
    EXPECT_EQ(start ? start->acquisition_id() : 0, acquisition);
    EXPECT_EQ(batch.stream().stages, stages);
    for (const FrameInfo& frame : batch.frames()) words.push_back(std::to_string(frame.id));
  }

  void note(const RelayEvent& heard, Words& words) {
    last = StreamEvent::parse(heard.json());
    EXPECT_EQ(heard.missed(), 0U);
    if (heard.kind() == RelayEvent::Kind::change) {
      stages = last.stages;
      const std::string& parameters = stages.at(0).parameters;
      words.push_back("=" + parameters.substr(5, parameters.size() - 6));
    } else if (heard.kind() == RelayEvent::Kind::start) {
      EXPECT_EQ(std::exchange(acquisition, heard.acquisition_id()), 0U);
      words.push_back(fmt::format("({}", acquisition));
    } else {
      EXPECT_EQ(std::exchange(acquisition, 0), heard.acquisition_id());
      words.push_back(fmt::format("{})", heard.acquisition_id()));
    }
  }

  Subscriber subscriber;
  std::vector<StageInfo> stages = values_of(0);
  std::uint64_t acquisition = 0;
  StreamEvent last{};
};

bool is_frame(const std::string& word) {
  return word.find_first_not_of("0123456789") == std::string::npos;
}

Words events_in(Words words) {
  std::erase_if(words, is_frame);
  return words;
}

/// Whether the words are the script's in its order, with some left out.
bool follows(const Words& words, const Words& script) {
  auto at = script.begin();
  return std::ranges::all_of(words, [&](const std::string& word) {
    at = std::find(at, script.end(), word);
    return at++ != script.end();
  });
}

Words random_script(std::uint64_t acquisitions) {
  std::mt19937 random(21);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  Words script;
  std::uint64_t id = 0;
  const auto add_frames = [&] {
    for (auto count = random() % 4; count > 0; --count) {
      script.push_back(std::to_string(id++));
      if (random() % 8 == 0) script.push_back(fmt::format("={}", id));
    }
  };
  for (std::uint64_t acquisition = 1; acquisition <= acquisitions; ++acquisition) {
    add_frames();
    script.push_back(fmt::format("({}", acquisition));
    add_frames();
    script.push_back(fmt::format("{})", acquisition));
  }
  return script;
}

TEST(Events, KeepAllThatTheyHaveInTheirJson) {
  const StreamEvent end{Kind::end, {3, 10, "a\n.h5", R"({"é":[1]})"}, {7, 1, 2}, "full", {}, 5};
  const StreamEvent parsed = StreamEvent::parse(end.json());
  EXPECT_EQ(parsed.json(), end.json());
  EXPECT_EQ(parsed.acquisition.metadata, end.acquisition.metadata);
  EXPECT_EQ(parsed.frames.missing, 2U);
  for (const char* text : {"", "[]", R"({"kind":"pause"})", R"({"kind":"start","lost_before":-1})"})
    expect_error([&] { return StreamEvent::parse(text); }, "not valid");
}

TEST(Events, ReachEveryKindOfConsumerInOrderWithItsFrames) {
  ScriptedRelay relay;
  std::list<Transcript> consumers;
  std::vector<std::future<Words>> heard;
  for (const SubscriberOptions& options : std::vector<SubscriberOptions>{
           {.group = "in-place"},
           {.group = "copies", .capacity = 2, .in_place = false},
           {.group = "farm", .capacity = 2},
           {.group = "farm", .capacity = 2},
           {.group = "shards", .sharing = Sharing::by_id, .place = {0, 2}},
           {.group = "shards", .sharing = Sharing::by_id, .place = {1, 2}},
           {.sharing = Sharing::latest_only},
           {.group = "picky",
            .accept = [](const Offer& offer) { return offer.frames[0].id % 2; }}}) {
    Transcript& consumer = consumers.emplace_back(relay.subscribe(options));
    heard.push_back(std::async(std::launch::async, [&] { return consumer.read(); }));
  }
  const Words script = random_script(200);
  relay.play(script);
  relay.hub().end(0);

  std::vector<Words> all;
  for (auto& words : heard) {
    all.push_back(words.get());
    EXPECT_EQ(events_in(all.back()), events_in(script));
    EXPECT_TRUE(follows(all.back(), script)) << fmt::format("{}", all.back());
  }
  EXPECT_EQ(all[0], script);
  EXPECT_EQ(all[1], script);
  const std::size_t twice = script.size() + events_in(script).size();
  EXPECT_EQ(all[2].size() + all[3].size(), twice);
  EXPECT_EQ(all[4].size() + all[5].size(), twice);
}

TEST(Events, ComeAtOnceAndALateConsumerLearnsWhatIsInForce) {
  ScriptedRelay relay;
  Transcript early{relay.subscribe()};
  const Words script{"(1", "1)", "=1", "(2", "0", "=2"};
  relay.play(script, R"({"sample":"lysozyme"})");
  EXPECT_EQ(early.read(script.size()), script);
  EXPECT_EQ(early.subscriber.stream().value_or(StreamInfo()).stages, values_of(2));

  Transcript late{relay.subscribe({.group = "late"}), values_of(2)};
  EXPECT_EQ(late.read(1), Words{"(2"});
  EXPECT_EQ(late.last.acquisition.metadata, R"({"sample":"lysozyme"})");
  relay.play({"1", "2)"});
  EXPECT_EQ(late.read(2), (Words{"1", "2)"}));
}

TEST(Events, ANewMemberIsToldTheValuesOfTheFramesThatHaveWaited) {
  ScriptedRelay relay;
  Subscriber stalled = relay.subscribe({.capacity = 1});
  relay.play({"(1", "0", "1", "1)", "=1", "2"});
  const std::optional<Batch> held = stalled.next(kDeadline);
  EXPECT_EQ(Transcript{relay.subscribe()}.read(5), (Words{"(1", "1", "1)", "=1", "2"}));
}

TEST(Events, AreNotLostWithTheFramesOfASlowConsumer) {
  ScriptedRelay relay(WhenFull::drop);
  Transcript slow{relay.subscribe({.capacity = 1})};
  relay.play({"(1", "0", "1", "1)", "(2", "2", "2)"});
  EXPECT_TRUE(eventually([&] { return relay.hub().ledger()[kDefaultGroup].no_credit == 2; }));
  EXPECT_EQ(slow.read(5), (Words{"(1", "0", "1)", "(2", "2)"}));
  EXPECT_EQ(slow.last.lost_before, 2U);
}

TEST(Gaps, CountFromJoiningEvenIfNoFrameComes) {
  ScriptedRelay relay;
  relay.play({"0", "1"});
  Subscriber subscriber = relay.subscribe();
  relay.hub().end(1);
  EXPECT_FALSE(subscriber.next(kDeadline));
  EXPECT_EQ(subscriber.report().gaps, 1U);
}

TEST(Events, AreSkippedByNextWhichStillSeesTheEnd) {
  ScriptedRelay relay;
  Subscriber subscriber = relay.subscribe();
  relay.play({"(1", "=1", "0", "1)"});
  relay.hub().end(0);
  EXPECT_EQ(present(subscriber.next(kDeadline)).stream().stages, values_of(1));
  EXPECT_TRUE(eventually([&] { return subscriber.ended(); }));
}

TEST(Events, AStalledMemberHoldsUpNoOtherAndGetsNoFrameUntilItHasCaughtUp) {
  ScriptedRelay relay;
  Subscriber stalled = relay.subscribe();
  const std::string error(2 * kMiB, 'a');
  const std::uint64_t count = protocol::kMostEventWeight / error.size() + 1;
  for (std::uint64_t id = 1; id <= count; ++id) {
    relay.announce({Kind::start, {id}});
    relay.announce({.kind = Kind::end, .acquisition = {id}, .error = error});
  }
  relay.play({"0", "=1"});
  Transcript quick{relay.subscribe()};
  EXPECT_EQ(quick.read(2), (Words{"0", "=1"}));
  for (std::uint64_t heard = 0; heard < 2 * count + 1; ++heard) {
    const auto event = std::get<RelayEvent>(present(stalled.receive(kDeadline)));
    EXPECT_EQ(event.acquisition_id(), heard < 2 * count ? heard / 2 + 1 : 0);
  }
}

TEST(Events, AConsumerThatTheLogHasLeftBehindSkipsToWhatIsTrue) {
  EventLog log;
  EventCursor cursor;
  EXPECT_TRUE(cursor.advance(log, log.newest()).empty());
  log.append({Kind::start, {1}});
  const SharedLoggedEvent first = cursor.advance(log, log.newest()).at(0);
  log.append({Kind::end, {1}});
  for (const std::uint64_t value : {1U, 2U})
    log.append({.kind = Kind::change, .stages = values_of(value)});
  for (const Kind kind : {Kind::start, Kind::end}) log.append({kind, {2}});
  log.append({Kind::start, {3}});
  const EventPosition frames_of_third = log.newest();
  log.append({.kind = Kind::end, .error = std::string(EventLog::kMostWeight, 'a')});
  EXPECT_TRUE(log.empty());

  EXPECT_THAT(cursor.advance(log, frames_of_third),
              testing::ElementsAre(first->end, frames_of_third.change, frames_of_third.start));
  EXPECT_EQ(frames_of_third.change->stages, values_of(2));
  EXPECT_EQ(cursor.take_missed(), 3U);
  EXPECT_TRUE(cursor.has_reached(frames_of_third));
}

TEST(Events, AnAcquisitionThatIsCutShortStillHasAnEnd) {
  ScriptedRelay relay;
  Transcript leaving{relay.subscribe()};
  Transcript staying{relay.subscribe()};
  relay.play({"(1"});
  EXPECT_EQ(leaving.read(1), Words{"(1"});
  leaving.subscriber.leave();
  EXPECT_EQ(leaving.read(), Words{"1)"});
  EXPECT_THAT(leaving.last.error, HasSubstr("left"));
  relay.hub().abandon("a test");
  EXPECT_EQ(staying.read(2), (Words{"(1", "1)"}));
  EXPECT_THAT(staying.last.error, HasSubstr("lost"));
}

TEST(Events, AJoinHasOneAcquisitionForThoseOfItsRelays) {
  ScriptedRelay first;
  ScriptedRelay second;
  Transcript joined{Subscriber({first.address(), second.address()},
                               {.memory = MemoryKind::host, .log = [](std::string_view) {}},
                               SubscriberModes{.join = Joining{kDeadline}})};
  EXPECT_TRUE(eventually([&] { return first.hub().consumers() + second.hub().consumers() == 2; }));
  // The first relay lacks the frames at the edges of acquisition 3, and is far ahead of the second.
  first.play({"(1", "0", "1", "1)", "(2", "2)", "2", "(3", "4", "3)", "=1", "(4", "6", "4)"});
  second.play({"(1", "0", "1", "1)", "(2", "2)", "2", "(3", "3", "4", "5", "3)", "(4", "6", "4)"});
  const Words expected{"(1", "0", "1",  "1)", "(2", "2)", "2", "(3",
                       "3",  "4", "=1", "5",  "3)", "(4", "6", "4)"};
  EXPECT_EQ(joined.read(expected.size()), expected);
}

TEST(CompressedFrames, TravelInBatchesAndDecompress) {
  ScriptedRelay relay(WhenFull::wait, true);
  std::list<Subscriber> subscribers;
  for (const bool in_place : {true, false})
    subscribers.push_back(relay.subscribe({.group = in_place ? "a" : "b", .in_place = in_place}));
  const std::vector<ByteRange> missing{{kPlainBytes - 2, 2}};
  relay.publish(0, 8, missing);
  for (Subscriber& subscriber : subscribers) {
    const Batch batch = present(subscriber.next(kDeadline));
    ASSERT_EQ(batch.size(), 8U);
    EXPECT_TRUE(batch.compressed());
    EXPECT_EQ(batch.frames().back().missing, missing);
    std::vector<std::byte> plain(5 * kPlainBytes);
    batch.decompress(plain, 3);
    for (std::size_t i = 0; i < 5; ++i)
      EXPECT_TRUE(is_marked({&plain[i * kPlainBytes], {DType::uint8, {kPlainBytes}}}, 3 + i));
    EXPECT_THROW(batch.decompress(plain, 4), InputError);
  }
}

}  // namespace
}  // namespace headrace::test
