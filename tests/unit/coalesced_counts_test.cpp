// Shows that a stream which counts packets gives the same frames whether or not they are coalesced.
#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

AssemblyRules random_counting_rules(Random& random) {
  AssemblyRules rules =
      Rig::rules(random.between(1, 20), random.between(1, 8), random.between(1, 2));
  rules.frame_bytes += random.chance(0.3) ? 3 : 0;
  rules.incomplete = Incomplete::deliver;
  rules.kept_fields = 1;
  rules.numbering.counts =
      random.chance(0.7) ? Numbering::Counts::packets : Numbering::Counts::nothing;
  if (rules.numbering.counts == Numbering::Counts::nothing) return rules;
  rules.numbering.period = random.chance(0.5) ? 0 : std::uint64_t{1} << random.between(4, 20);
  if (random.chance(0.3)) rules.numbering.origin = random.between(0, 9);
  return rules;
}

/// Plays a mostly steady stream with every kind of fault, and returns all its observable results.
auto play_counted_rows(std::uint64_t seed, bool as_coalesced, int& coalesced_streams) {
  Random random(seed);
  const AssemblyRules rules = random_counting_rules(random);
  const bool by_arrival = rules.numbering.counts == Numbering::Counts::nothing;
  const double unrest = random.chance(0.5) ? 0.02 : 0.002;
  Rig rig(rules);
  // A run's first packets are hashed one by one, unless they are in the GPU's memory.
  Rig::Packet next{.residence = random.chance(0.8) ? Residence::device : Residence::ring};
  for (int row = 0; row < 200; ++row) {
    if (random.chance(2 * unrest)) next.id += random.between<std::uint64_t>(0, 60) - 30;
    if (random.chance(unrest / 2)) next.id = random.between(0, 5000);
    if (random.chance(unrest / 4)) next.epoch = random.between(0, 2);
    if (random.chance(unrest / 4)) next.host = static_cast<std::uint16_t>(random.between(0, 2));
    if (random.chance(unrest))
      next.port = static_cast<std::uint16_t>(random.between(0, rules.ports - 1));
    if (random.chance(unrest)) rig.wait(random.between(0, 300) * 1ms);
    Rig::Packet first = next;
    first.id = by_arrival ? 0 : rules.numbering.wrap(next.id);
    first.fill = static_cast<std::uint8_t>(random.between(1, 200));
    if (random.chance(unrest)) first.size = static_cast<std::uint16_t>(random.between(5, 9));
    std::uint64_t count = random.between(1, 40);
    if (rules.numbering.period != 0) count = std::min(count, rules.numbering.period - first.id);
    rig.add_row(first, static_cast<std::uint16_t>(count), as_coalesced);
    next.id += count;
  }
  rig.finish();
  coalesced_streams += rig.longest_coalesced() > 1 ? 1 : 0;
  std::vector<std::pair<std::vector<std::uint8_t>, std::vector<std::uint64_t>>> frames;
  for (const Rig::Frame& frame : rig.delivered())
    frames.emplace_back(frame.bytes,
                        std::vector(frame.info.fields.begin(), frame.info.fields.end()));
  const PacketCounts packets = rig.packets();
  return std::tuple(packets.placed, packets.duplicate, packets.late, packets.stray,
                    packets.malformed, rig.counters().restarts, rig.counters().frames.missing,
                    rig.counters().frames.complete, rig.warnings(), rig.ids(), frames);
}

TEST(AssemblyProperty, CoalescingCountedPacketsChangesNoResult) {
  int coalesced_streams = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    ASSERT_TRUE(play_counted_rows(seed, true, coalesced_streams) ==
                play_counted_rows(seed, false, coalesced_streams))
        << "seed " << seed;
  }
  EXPECT_GT(coalesced_streams, 120);
}

}  // namespace
}  // namespace headrace::test
