// Seeded random streams, against a model that knows each packet's true frame and simply collects.
#include <deque>

#include "assembly_rig.hpp"
#include "core/units.hpp"

namespace headrace::test {
namespace {

struct Scenario {
  AssemblyRules rules;
  std::uint32_t packets_per_frame = 0;
  std::vector<std::deque<Rig::Packet>> ports;

  // The model: by restart count and unwrapped id, each frame's bytes.
  std::map<std::pair<std::uint32_t, std::uint64_t>, std::vector<std::uint8_t>> frames;
  std::uint64_t placed = 0;
  std::uint64_t strays = 0;
  std::uint32_t restarts = 0;
};

struct RunShape {
  /// The share of packets that is lost in the first six frames for each port.
  double start_loss = 0;
  std::uint32_t min_frames = 100;
  std::uint32_t max_frames = 300;
};

class ScenarioMaker {
 public:
  explicit ScenarioMaker(Random& random, RunShape shape = {})
      : random_(random),
        shape_(shape),
        loss_(random.chance(0.5) ? 0.05 : 0),
        duplication_(random.chance(0.5) ? 0.1 : 0),
        disorder_(random.chance(0.5) ? 0.1 : 0),
        round_robin_(random.chance(0.5)) {
    const std::uint32_t ports = random.chance(0.5) ? 1 : random.between(2, 4);
    made_.packets_per_frame = random.between(1, 6) * (round_robin_ ? 1 : ports);
    made_.rules = Rig::rules(made_.packets_per_frame, random.between(3 * ports + 1, 32), ports);
    made_.rules.incomplete = Incomplete::deliver;
    made_.rules.slots += random.between(0, 100);
    made_.rules.numbering.lowest = random.between(0, 1);
    made_.rules.numbering.period =
        (std::uint64_t{1} << random.between(16, 40)) - made_.rules.numbering.lowest;
    made_.ports.resize(ports);
  }

  Scenario make() {
    const Numbering& numbering = made_.rules.numbering;
    const bool has_epoch = random_.chance(0.5);
    made_.restarts = random_.between(0, 2);
    for (std::uint32_t run = 0; run <= made_.restarts; ++run) {
      // The first run may cross the wrap, but then only an epoch could tell a restart from it.
      const bool wraps = run == 0 && (has_epoch || made_.restarts == 0) && random_.chance(0.5);
      add_run(run, has_epoch ? run + 1 : 0,
              wraps ? numbering.period - random_.between(1, 100) : numbering.lowest);
    }
    return std::move(made_);
  }

 private:
  void add_run(std::uint32_t run, std::uint64_t epoch, std::uint64_t first) {
    const std::size_t ports = made_.ports.size();
    std::vector<std::vector<Rig::Packet>> wires(ports);
    const std::uint64_t end = first + random_.between(shape_.min_frames, shape_.max_frames);
    for (std::uint64_t id = first; id < end; ++id) {
      for (std::uint32_t index = 0; index < made_.packets_per_frame; ++index) {
        const bool at_start = id <= first + 6 * ports;
        if (at_start ? shape_.start_loss > 0 && random_.chance(shape_.start_loss)
                     : random_.chance(loss_))
          continue;
        const auto port = static_cast<std::uint16_t>((round_robin_ ? id : index) % ports);
        const auto fill = static_cast<std::uint8_t>(random_.between(1, 255));
        wires[port].insert(wires[port].end(), random_.chance(duplication_) ? 2 : 1,
                           {made_.rules.numbering.wrap(id), index, port, epoch, fill});
        auto& bytes = made_.frames[{run, id}];
        bytes.resize(made_.rules.frame_bytes);
        std::fill_n(&bytes[std::size_t{index} * Rig::kPayload], Rig::kPayload, fill);
        ++made_.placed;
      }
    }
    for (std::size_t port = 0; port < ports; ++port) disturb(wires[port], made_.ports[port]);
  }

  void disturb(std::vector<Rig::Packet>& wire, std::deque<Rig::Packet>& port) {
    for (std::size_t i = 0; i + 1 < wire.size(); i += 2) {
      if (random_.chance(disorder_)) std::swap(wire[i], wire[i + 1]);
    }
    for (std::size_t i = 0; i < wire.size(); ++i) {
      port.push_back(wire[i]);
      if (i % 40 != 20 || !random_.chance(0.3)) continue;
      Rig::Packet stray = wire[i];
      const Numbering& numbering = made_.rules.numbering;
      stray.id =
          numbering.wrap(stray.id + random_.between<std::uint64_t>(2000, numbering.period - 2000));
      port.push_back(stray);
      ++made_.strays;
    }
  }

  Random& random_;
  RunShape shape_;
  double loss_;
  double duplication_;
  double disorder_;
  bool round_robin_;
  Scenario made_;
};

/// Ports take turns of random length, as threads would.
void play(Scenario& scenario, Rig& rig, Random& random) {
  auto& ports = scenario.ports;
  for (int stuck = 0; std::ranges::any_of(ports, [](const auto& port) { return !port.empty(); });
       ++stuck) {
    ASSERT_LT(stuck, 1000) << "every port waits for another";
    const auto index = random.between<std::size_t>(0, ports.size() - 1);
    auto& port = ports[index];
    for (std::uint32_t turn = random.between(1, 200); turn > 0 && !port.empty(); --turn) {
      if (!rig.add(port.front(), true)) break;
      port.pop_front();
      stuck = 0;
    }
    if (port.empty()) rig.end(static_cast<std::uint16_t>(index));
  }
  rig.finish();
}

/// No packet is filled with 0, so the zero bytes are those that did not arrive.
void assert_holes_are_exact(const FrameInfo& info, const std::vector<std::uint8_t>& bytes) {
  std::vector<std::uint8_t> by_holes(bytes.size(), 1);
  for (const ByteRange& hole : info.missing) std::fill_n(&by_holes[hole.offset], hole.size, 0);
  ASSERT_TRUE(std::ranges::equal(by_holes, bytes, {}, {},
                                 [](std::uint8_t byte) { return byte != 0 ? 1 : 0; }));
}

void assert_matches_model(const Rig& rig, const Scenario& scenario) {
  ASSERT_EQ(rig.counters().restarts, scenario.restarts);
  ASSERT_EQ(rig.packets().placed, scenario.placed);
  ASSERT_EQ(rig.packets().stray, scenario.strays);
  ASSERT_EQ(rig.delivered().size(), scenario.frames.size());
  std::uint64_t missing = 0;
  const FrameInfo* previous = nullptr;
  auto actual = rig.delivered().begin();
  for (const auto& [key, bytes] : scenario.frames) {
    const auto& [info, got] = *actual++;
    ASSERT_EQ(std::pair(info.restarts, info.id), key);
    ASSERT_EQ(got, bytes);
    ASSERT_NO_FATAL_FAILURE(assert_holes_are_exact(info, bytes));
    if (previous != nullptr && previous->restarts == info.restarts)
      missing += info.id - previous->id - 1;
    previous = &info;
  }
  ASSERT_EQ(rig.counters().frames.missing, missing);
}

TEST(AssemblyProperty, EveryPacketThatArrivesWithinTheWindowLandsInItsFrame) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Scenario scenario = ScenarioMaker(random).make();
    Rig rig(scenario.rules);
    ASSERT_NO_FATAL_FAILURE(play(scenario, rig, random));

    ASSERT_NO_FATAL_FAILURE(assert_matches_model(rig, scenario));
  }
}

// Without an epoch, a restart's packets for frames that closed with holes look merely late. They
// must be held until later packets confirm the restart, and then be placed. This holds at 30% loss;
// at 50%, a few seeds with four ports lose packets that did arrive.
TEST(AssemblyProperty, LossAtTheStartOfEachRunCostsOnlyTheLostPackets) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Scenario scenario = ScenarioMaker(random, {.start_loss = seed % 2 == 0 ? 0.05 : 0.3}).make();
    Rig rig(scenario.rules);
    ASSERT_NO_FATAL_FAILURE(play(scenario, rig, random));
    ASSERT_NO_FATAL_FAILURE(assert_matches_model(rig, scenario));
  }
}

// These runs are about as long as the window and follow each other without a pause, so a restart
// can be missed, or can cost an old frame its bytes. The model therefore does not apply, but the
// assembler's guarantees for any input do. The rig checks the packet counts and the slots.
TEST(AssemblyProperty, ShortRunsWithLossAtTheirStartKeepTheLedgerAndTheOrder) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    const RunShape shape{
        .start_loss = seed % 2 == 0 ? 0.05 : 0.5, .min_frames = 10, .max_frames = 40};
    Scenario scenario = ScenarioMaker(random, shape).make();
    Rig rig(scenario.rules);
    ASSERT_NO_FATAL_FAILURE(play(scenario, rig, random));

    FrameCounts expected;
    const FrameInfo* previous = nullptr;
    for (const auto& [info, bytes] : rig.delivered()) {
      const bool refused = !info.complete() && info.missing.front().size == bytes.size();
      if (!refused) {
        ASSERT_NO_FATAL_FAILURE(assert_holes_are_exact(info, bytes));
      }
      ++(info.complete() ? expected.complete : expected.incomplete);
      if (previous != nullptr) {
        ASSERT_LT(std::pair(previous->restarts, previous->id), std::pair(info.restarts, info.id));
        if (previous->restarts == info.restarts) expected.missing += info.id - previous->id - 1;
      }
      previous = &info;
    }
    const FrameCounts counted = rig.counters().frames;
    ASSERT_EQ(counted.complete, expected.complete);
    ASSERT_EQ(counted.incomplete, expected.incomplete);
    ASSERT_EQ(counted.missing, expected.missing);
  }
}

TEST(AssemblyProperty, AnyPacketsAtAllKeepTheLedgerAndTheOrderAndAStreamAfterThemIsFollowed) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    AssemblyRules rules = Rig::rules(3, random.between(1, 8), random.between(1, 3));
    rules.incomplete = Incomplete::deliver;
    rules.numbering.period = random.chance(0.5) ? 0 : std::uint64_t{1} << random.between(3, 40);
    rules.numbering.step = random.between(0, 1);
    if (random.chance(0.3))
      rules.numbering = {Numbering::Counts::packets, 0, rules.numbering.period, 1, {}};
    Rig rig(rules);
    Rig::Packet packet;
    for (int i = 0; i < 2000; ++i) {
      packet.id += random.chance(0.05) ? random.engine()() >> random.between(0, 63)
                                       : random.between<std::uint64_t>(0, 4) - 2;
      packet.epoch = random.chance(0.01) ? random.between(0, 3) : packet.epoch;
      rig.add({rules.numbering.wrap(packet.id), random.between(0, 2),
               static_cast<std::uint16_t>(random.between(0, rules.ports - 1)), packet.epoch});
      if (random.chance(0.01)) rig.wait(random.between(0, 300) * 1ms);
    }
    rig.wait(1s);
    constexpr std::int64_t kCleanFrames = 1000;
    constexpr Duration kPacketInterval = 1ms;
    for (std::uint64_t i = 0; i < 3 * kCleanFrames; ++i) {
      const bool counts_frames = rules.numbering.counts == Numbering::Counts::frames;
      rig.add({rules.numbering.wrap(counts_frames ? i / 3 : i), static_cast<std::uint32_t>(i % 3),
               0, packet.epoch, 9});
      rig.wait(kPacketInterval);
    }
    rig.finish();
    const auto& frames = rig.delivered();
    // The noise can leave a port's state at odds with the clean stream, whose packets then count as
    // late until that state expires after `timeout`. That is the largest loss among these seeds.
    // It is no bound for all noise: docs/design/restart-detection.md lists the worse cases.
    const std::int64_t max_lost = divide_up<std::int64_t>(rules.timeout / kPacketInterval, 3);
    ASSERT_GE(std::ranges::count(frames, std::vector<std::uint8_t>(24, 9), &Rig::Frame::bytes),
              kCleanFrames - max_lost);
    ASSERT_TRUE(std::ranges::is_sorted(
        frames, {}, [](const Rig::Frame& frame) { return frame.info.restarts; }));
  }
}

/// Plays a mostly steady stream with every kind of fault, and returns all its observable results.
auto play_rows(std::uint64_t seed, bool tiled, bool as_coalesced) {
  constexpr std::uint32_t kPackets = 12;
  Random random(seed);
  AssemblyRules rules = Rig::rules(kPackets, random.between(1, 8), random.between(1, 3));
  rules.incomplete = Incomplete::deliver;
  rules.numbering.period = random.chance(0.5) ? 0 : std::uint64_t{1} << random.between(6, 20);
  Rig rig(rules);
  Rig::Packet next;
  for (int row = 0; row < 600; ++row) {
    if (random.chance(0.03)) next.id += random.between<std::uint64_t>(0, 6) - 3;
    if (random.chance(0.01)) next.id = random.between(0, 5000);
    if (random.chance(0.005)) next.epoch = random.between(0, 2);
    if (random.chance(0.1)) next.index = random.between(0, kPackets - 1);
    if (random.chance(0.2))
      next.port = static_cast<std::uint16_t>(random.between(0, rules.ports - 1));
    if (random.chance(0.02)) rig.wait(random.between(0, 300) * 1ms);
    const std::uint32_t part = tiled ? kPackets / 2 : kPackets;
    const Rig::Packet first{rules.numbering.wrap(next.id), next.index % part, next.port, next.epoch,
                            static_cast<std::uint8_t>(random.between(1, 200))};
    const auto count = static_cast<std::uint16_t>(random.between(1, part - first.index));
    tiled ? rig.add_to_tile(first, next.index / part, count, as_coalesced)
          : rig.add_row(first, count, as_coalesced);
    next.index = (next.index + count) % kPackets;
    next.id += next.index == 0 ? 1 : 0;
  }
  rig.finish();
  EXPECT_EQ(rig.longest_coalesced() > 1, as_coalesced && !tiled);
  std::vector<std::vector<std::uint8_t>> bytes;
  for (const Rig::Frame& frame : rig.delivered()) bytes.push_back(frame.bytes);
  const PacketCounts packets = rig.packets();
  return std::tuple(packets.placed, packets.duplicate, packets.late, packets.stray,
                    rig.counters().restarts, rig.counters().frames.missing, rig.ids(), bytes);
}

TEST(AssemblyProperty, CoalescingChangesNoResult) {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const bool tiled = seed >= 300;
    ASSERT_EQ(play_rows(seed, tiled, true), play_rows(seed, tiled, false)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace headrace::test
