// Seeded sequences of runs on a timeline, against an oracle that knows each byte's run and frame.
#include <deque>
#include <set>

#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

struct TimedPacket {
  Duration time;
  Rig::Packet packet;
};

struct Timeline {
  AssemblyRules rules;
  std::vector<TimedPacket> packets;
  /// Each frame of each run has a fill of its own. These give the id that goes with a fill.
  std::map<std::uint8_t, std::uint64_t> ids;
  /// The frames of which every packet arrived, with no pause between them.
  std::set<std::uint8_t> whole;
};

/// What the runs of a timeline have in common.
struct Faults {
  bool pauses = true;  ///< A silence of more than `timeout` lies between any two runs.
  bool loss = true;
};

class TimelineMaker {
 public:
  TimelineMaker(Random& random, Faults faults)
      : random_(random),
        faults_(faults),
        ports_(random.chance(0.5) ? 1 : random.between(2, 4)),
        round_robin_(random.chance(0.4)),
        packets_per_frame_(random.between(1, 4) * (round_robin_ ? 1 : ports_)),
        interval_(random.between(100, 3000) * 1us),
        loss_(faults.loss && random.chance(0.6) ? random.between(1, 4) * 0.1 : 0),
        duplication_(random.chance(0.5) ? 0.15 : 0),
        new_sockets_(random.chance(0.3)) {
    made_.rules = Rig::rules(packets_per_frame_, 32, ports_);
    made_.rules.incomplete = Incomplete::deliver;
    made_.rules.numbering.period = random.chance(0.5) ? 0 : 65536;
    for (std::uint32_t port = 0; port < ports_; ++port)
      skews_.push_back(random.chance(0.5) || !faults.pauses ? 0us
                                                            : random.between(0, 8) * interval_);
  }

  Timeline make() {
    std::uint64_t first = random_.between(0, 1);
    for (std::uint32_t runs = random_.between(2, 6); runs > 0; --runs) {
      const std::uint64_t frames =
          (faults_.pauses ? 0 : 2 * (round_robin_ ? ports_ : 1)) +
          (random_.chance(0.6) ? random_.between(1, 3) : random_.between(4, 30));
      add_run(first, frames);
      if (faults_.pauses && random_.chance(0.3))
        first = random_.between<std::uint64_t>(0, first + frames + 3);
    }
    std::ranges::stable_sort(made_.packets, {}, &TimedPacket::time);
    return std::move(made_);
  }

 private:
  /// A port's skew must not shorten the silence to less than `timeout`.
  Duration pause() { return made_.rules.timeout + 10 * interval_ + random_.between(1, 1000) * 1ms; }

  void add_run(std::uint64_t first, std::uint64_t frames) {
    source_port_ += new_sockets_ ? 1 : 0;
    std::vector<Rig::Packet> sent;
    for (std::uint64_t id = first; id < first + frames; ++id) {
      if (faults_.pauses && id > first && random_.chance(0.03)) time_ += pause();
      add_frame(id, sent);
      time_ += interval_;
    }
    // Duplicates of the run's first and last packets come after its end.
    for (int copies = 0; copies < 2 && !sent.empty() && random_.chance(3 * duplication_);
         ++copies) {
      const std::size_t edge =
          random_.between<std::size_t>(0, std::min<std::size_t>(sent.size() - 1, 2));
      send(random_.chance(0.7) || !faults_.pauses ? sent[sent.size() - 1 - edge] : sent[edge]);
    }
    if (faults_.pauses) time_ += pause();
  }

  void add_frame(std::uint64_t id, std::vector<Rig::Packet>& sent) {
    made_.ids[++fill_] = id;
    made_.whole.insert(fill_);
    for (std::uint32_t index = 0; index < packets_per_frame_; ++index) {
      if (random_.chance(loss_)) {
        made_.whole.erase(fill_);
        continue;
      }
      const auto port = static_cast<std::uint16_t>((round_robin_ ? id : index) % ports_);
      sent.push_back(
          {id, index, port, 0, fill_, static_cast<std::uint16_t>(port + 1), source_port_});
      send(sent.back());
      if (random_.chance(duplication_)) send(sent.back());
    }
  }

  void send(const Rig::Packet& packet) {
    made_.packets.push_back({(time_ += 1us) + skews_[packet.port], packet});
  }

  Random& random_;
  Faults faults_;
  std::uint32_t ports_;
  bool round_robin_;
  std::uint32_t packets_per_frame_;
  Duration interval_;
  double loss_;
  double duplication_;
  bool new_sockets_;
  std::vector<Duration> skews_;
  Duration time_{};
  std::uint8_t fill_ = 0;
  std::uint16_t source_port_ = 5000;
  Timeline made_;
};

void play_as_capture(const Timeline& timeline, Rig& rig) {
  for (const auto& [time, packet] : timeline.packets) {
    rig.set_clocks(time);
    rig.add(packet);
  }
  rig.set_clocks(timeline.packets.back().time + 1s);
  rig.finish();
}

/// Every packet is already queued, as after a long stall, and the ports take turns of any length.
void play_as_threads(const Timeline& timeline, Rig& rig, Random& random) {
  std::vector<std::deque<TimedPacket>> queues(timeline.rules.ports);
  for (const TimedPacket& timed : timeline.packets) queues[timed.packet.port].push_back(timed);
  const Duration end = timeline.packets.back().time + 1s;
  for (std::size_t left = timeline.packets.size(), stuck = 0; left > 0; ++stuck) {
    ASSERT_LT(stuck, 1000) << "every port waits for another";
    const auto port = static_cast<std::uint16_t>(random.between<std::size_t>(0, queues.size() - 1));
    auto& queue = queues[port];
    for (std::uint32_t turn = random.between(1, 50); turn > 0; --turn, --left, stuck = 0) {
      rig.set_clock(port, queue.empty() ? end : queue.front().time);
      if (queue.empty() || !rig.add(queue.front().packet, true)) break;
      queue.pop_front();
    }
  }
  rig.finish();
}

struct Outcome {
  std::size_t spliced = 0;  ///< Frames with bytes that nobody sent for them.
  std::size_t whole = 0;
  std::size_t lost = 0;  ///< Whole frames that were not delivered complete.
};

void judge(const Timeline& timeline, const Rig& rig, Outcome& outcome) {
  std::set<std::uint8_t> complete;
  for (auto [info, bytes] : rig.delivered()) {
    for (const ByteRange& hole : info.missing) std::fill_n(&bytes[hole.offset], hole.size, 0);
    std::set<std::uint8_t> fills(bytes.begin(), bytes.end());
    EXPECT_EQ(fills.erase(0) == 0, info.complete());
    const bool right =
        fills.empty() || (fills.size() == 1 && timeline.ids.at(*fills.begin()) == info.id);
    outcome.spliced += right ? 0 : 1;
    if (right && info.complete()) complete.insert(*fills.begin());
  }
  outcome.whole += timeline.whole.size();
  for (const std::uint8_t fill : timeline.whole) outcome.lost += complete.contains(fill) ? 0 : 1;
}

constexpr std::uint64_t kSeeds = 600;

Outcome play_seeds(Faults faults, bool as_threads) {
  Outcome sum;
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    const Timeline timeline = TimelineMaker(random, faults).make();
    if (timeline.packets.empty()) continue;
    Rig rig(timeline.rules);
    as_threads ? play_as_threads(timeline, rig, random) : play_as_capture(timeline, rig);
    judge(timeline, rig, sum);
  }
  return sum;
}

TEST(Runs, WithPausesBetweenThemEveryFrameIsRight) {
  for (const bool as_threads : {false, true}) {
    const Outcome outcome = play_seeds({.loss = false}, as_threads);
    EXPECT_EQ(outcome.spliced, 0);
    EXPECT_EQ(outcome.lost, 0);
  }
}

// A run that begins with the very id whose frame the last one left incomplete looks like the end of
// a pause, and may lose that frame.
TEST(Runs, WithPausesAndHeavyLossNoFrameIsSpliced) {
  for (const bool as_threads : {false, true}) {
    const Outcome outcome = play_seeds({.loss = true}, as_threads);
    EXPECT_EQ(outcome.spliced, 0);
    EXPECT_LT(outcome.lost * 2000, outcome.whole);
  }
}

TEST(Runs, WithoutPausesNewDataShowsEachRestart) {
  const Outcome outcome = play_seeds({.pauses = false, .loss = false}, false);
  EXPECT_EQ(outcome.spliced, 0);
  EXPECT_LT(outcome.lost * 100, outcome.whole);
}

TEST(Runs, ADuplicateAtTheEndOfOneStaysOutOfTheNext) {
  for (const Duration pause : {0s, 2s}) {
    Rig rig(Rig::rules(16, 32));
    rig.frames(1, 11);
    rig.add({10, 15});
    rig.wait(pause);
    rig.frames(1, 11, 0, 2);
    rig.finish();
    ASSERT_EQ(rig.ids(), runs({{1, 11}, {1, 11}}));
    EXPECT_EQ(rig.delivered().back().bytes, std::vector<std::uint8_t>(128, 2));
    EXPECT_EQ(rig.packets().duplicate, 1);
  }
}

TEST(Runs, ADuplicateThatComesJustBeforeTheNextStaysOutOfIt) {
  Rig rig(Rig::rules(16, 32));
  rig.frames(1, 11);
  rig.wait(2s);
  rig.add({10, 15});
  rig.frames(1, 11, 0, 2);
  rig.finish();
  ASSERT_EQ(rig.ids(), runs({{1, 11}, {1, 11}}));
  EXPECT_EQ(rig.delivered().back().bytes, std::vector<std::uint8_t>(128, 2));
}

TEST(Runs, ALonePacketBeyondAGapStaysOutOfTheNext) {
  Rig rig(Rig::rules(4, 32));
  rig.frames(1, 2);
  rig.add({3, 0});
  rig.wait(2s);
  rig.frames(3, 6, 0, 2);
  rig.finish();
  ASSERT_EQ(rig.ids(), runs({{1, 2}, {3, 6}}));
  EXPECT_EQ(rig.delivered()[1].bytes, std::vector<std::uint8_t>(32, 2));
  EXPECT_EQ(rig.packets().stray, 1);
}

TEST(Runs, APacketWithAWrongIdInsideTheWindowCompletesNoFrame) {
  Rig rig(Rig::rules(4, 32));
  rig.frames(0, 5000);
  rig.add({5010, 3, 0, 0, 9});
  rig.frames(5000, 5100);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 5010}, {5011, 5100}}));
}

TEST(Runs, APauseInAFrameCostsThatFrameAndIsNoRestart) {
  Rig rig(Rig::rules(8));
  rig.frames(0, 10);
  rig.add_row({10, 0}, 2, false);
  rig.wait(1s);
  rig.add_row({10, 2}, 6, false);
  rig.frames(11, 20);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 10}, {11, 20}}));
  EXPECT_EQ(rig.counters().restarts, 0);
}

TEST(Runs, InASlowStreamOneFarOffFrameIsAStray) {
  Rig rig(Rig::rules(1));
  for (const std::uint64_t id : {0, 1, 2, 900000, 3, 4}) {
    rig.frames(id, id + 1);
    rig.wait(1s);
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 5}}));
  EXPECT_EQ(rig.packets().stray, 1);
}

TEST(NarrowIds, APortIsInStepAgainAfterAnOutageOfMoreThanATurn) {
  AssemblyRules rules = Rig::rules(2, 32, 2);
  rules.numbering.period = 256;
  Rig rig(rules);
  for (std::uint64_t frame = 0; frame < 2000; ++frame, rig.wait(500us)) {
    rig.add({frame % 256, 0, 0});
    if (frame < 1000 || frame >= 1300) rig.add({frame % 256, 1, 1});
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 1000}, {1300, 2000}}));
}

/// Reads each port's backlog in turns, as the engine does.
void drain(Rig& rig, std::vector<std::deque<TimedPacket>> ports) {
  const auto is_empty = [](const auto& queue) { return queue.empty(); };
  for (int round = 0; !std::ranges::all_of(ports, is_empty); ++round) {
    ASSERT_LT(round, 10000) << "the ports wait for each other";
    for (auto port = static_cast<std::uint16_t>(ports.size()); port-- > 0;) {
      std::deque<TimedPacket>& queue = ports[port];
      for (int turn = 0; turn < 16 && !queue.empty(); ++turn, queue.pop_front()) {
        rig.set_clock(port, queue.front().time);
        if (!rig.add(queue.front().packet, true)) break;
      }
      if (queue.empty()) rig.set_clock(port, 100ms + round * 1ms);
    }
  }
  rig.finish();
}

TEST(NarrowIds, AFlowThatMovesToAnIdlePortStaysInItsTurn) {
  for (const std::uint64_t moves_at : {100, 300, 560}) {
    AssemblyRules rules = Rig::rules(2, 8, 4);
    rules.numbering.period = 256;
    Rig rig(rules);
    std::vector<std::deque<TimedPacket>> ports(4);
    for (std::uint64_t frame = 0; frame < 900; ++frame) {
      const auto fill = static_cast<std::uint8_t>(1 + frame / 256);
      const std::uint16_t port = frame < moves_at ? 1 : 2;
      const Duration time = static_cast<int>(frame) * 100us;
      ports[0].push_back({time, {frame % 256, 0, 0, 0, fill}});
      ports[port].push_back({time + 10us, {frame % 256, 1, port, 0, fill}});
    }
    drain(rig, ports);
    EXPECT_EQ(rig.delivered().size(), 900) << moves_at;
    for (const Rig::Frame& frame : rig.delivered())
      ASSERT_EQ(frame.bytes.front(), frame.bytes.back()) << moves_at;
  }
}

TEST(NarrowIds, PortsThatWaitForEachOtherNeverAllWait) {
  for (std::uint32_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    AssemblyRules rules = Rig::rules(3, 8, 5);
    rules.numbering.period = 256;
    if (seed % 3 == 0) rules.numbering.counts = Numbering::Counts::packets;
    Rig rig(rules);
    std::vector<std::deque<TimedPacket>> ports(rules.ports);
    for (std::uint32_t flow = 0; flow < 3; ++flow) {
      Duration time = random.chance(0.5) ? 0ms : random.between(0, 300) * 1ms;
      std::uint16_t port = 0;
      for (std::uint64_t frame = 0; frame < 200; ++frame, time += 200us) {
        if (frame == 0 || random.chance(0.01)) port = random.between<std::uint16_t>(0, 4);
        if (random.chance(0.005)) time += random.between(0, 500) * 1ms;
        ports[port].push_back(
            {time,
             {(seed % 3 == 0 ? 3 * frame + flow : frame) % 256, seed % 3 == 0 ? 0 : flow, port}});
      }
    }
    for (auto& queue : ports) std::ranges::stable_sort(queue, {}, &TimedPacket::time);
    drain(rig, ports);
  }
}

TEST(NarrowIds, TheOthersWaitForAPortThatBeginsLateWithTheFirstIds) {
  AssemblyRules rules = Rig::rules(2, 8, 2);
  rules.numbering.period = 65536;
  Rig rig(rules);
  rig.set_clocks(0us);
  std::vector<std::deque<TimedPacket>> ports(2);
  for (std::uint64_t frame = 0; frame < 2000; ++frame) {
    const Duration time = static_cast<int>(frame) * 10us;
    ports[1].push_back({time, {frame, 0, 1}});
    ports[0].push_back({time + 50ms, {frame, 1, 0}});
  }
  drain(rig, ports);
  EXPECT_EQ(rig.delivered().size(), 2000);
}

TEST(CountedPackets, TheOriginIsTheFirstToArriveOnAnyPort) {
  AssemblyRules rules = Rig::rules(4, 32, 3);
  rules.numbering = {.counts = Numbering::Counts::packets, .period = 65536};
  Rig rig(rules);
  std::vector<std::deque<TimedPacket>> ports(3);
  for (std::uint16_t count = 0; count < 80; ++count) {
    const std::uint16_t port = count % 8 == 0 ? 0 : 2;
    const auto fill = static_cast<std::uint8_t>(1 + count / 4);
    ports[port].push_back({count * 10us, {count, 0, port, 0, fill}});
  }
  drain(rig, ports);
  EXPECT_EQ(rig.delivered().size(), 20);
  for (const Rig::Frame& frame : rig.delivered())
    ASSERT_EQ(frame.bytes.front(), frame.bytes.back());
}

TEST(NarrowIds, APortThatBeginsLateIsNotJoinedWithFramesOneTurnAhead) {
  for (const std::uint64_t lag : {200, 256, 270}) {
    AssemblyRules rules = Rig::rules(2, 32, 2);
    rules.numbering.period = 256;
    Rig rig(rules);
    const auto fill = [](std::uint64_t frame) {
      return static_cast<std::uint8_t>(1 + frame / 256);
    };
    for (std::uint64_t frame = 0; frame < 2000; ++frame) {
      rig.add({frame % 256, 0, 0, 0, fill(frame)});
      if (frame >= lag) rig.add({(frame - lag) % 256, 1, 1, 0, fill(frame - lag)});
      if (frame == 100) {
        ASSERT_EQ(rig.warnings().size(), 1);
      }
      rig.wait(500us);
    }
    rig.finish();
    EXPECT_NE(rig.warnings().front().find("wrap every 12"), std::string::npos);
    for (const Rig::Frame& frame : rig.delivered())
      ASSERT_EQ(frame.bytes.front(), frame.bytes.back()) << lag;
    EXPECT_EQ(rig.counters().restarts, 0);
  }
}

}  // namespace
}  // namespace headrace::test
