// Shows that the assembler's short cut for whole frames changes no result.
#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

AssemblyRules random_rules_for_small_frames(Random& random) {
  AssemblyRules rules =
      Rig::rules(random.chance(0.6) ? 1 : random.between(2, 4), random.between(1, 8));
  rules.incomplete = Incomplete::deliver;
  Numbering& numbering = rules.numbering;
  numbering.counts = static_cast<Numbering::Counts>(random.chance(0.5) ? 0 : random.between(1, 2));
  if (numbering.counts == Numbering::Counts::frames) numbering.step = random.between(1, 3);
  if (numbering.counts != Numbering::Counts::nothing && random.chance(0.5))
    numbering.period = numbering.step << random.between(6, 20);
  rules.kept_fields = numbering.has_own_id(Rig::kPayload, rules.frame_bytes) ? 1 : 0;
  return rules;
}

/// Plays a mostly steady stream with every kind of fault, and returns all its observable results.
auto play_small_frames(std::uint64_t seed, bool as_coalesced, std::uint64_t& delivered_whole) {
  Random random(seed);
  const AssemblyRules rules = random_rules_for_small_frames(random);
  const Numbering& numbering = rules.numbering;
  const bool own_ids = numbering.has_own_id(Rig::kPayload, rules.frame_bytes);
  Rig rig(rules);
  // A run's first packets are hashed one by one, unless they are in the GPU's memory.
  Rig::Packet next{.host = 1, .residence = Residence::device};
  const double unrest = (random.chance(0.5) ? 0.1 : 0.02) / (own_ids ? 1 : 5);
  for (std::uint64_t sent = 0; sent < 2000;) {
    if (random.chance(2 * unrest))
      next.id += (random.between<std::uint64_t>(0, 8) - 3) * numbering.step;
    if (random.chance(unrest / 20)) next.id = random.between(0, 5000) * numbering.step;
    if (random.chance(unrest / 20)) next.epoch = random.between(0, 2);
    if (random.chance(unrest / 10)) next.host = static_cast<std::uint16_t>(random.between(1, 2));
    if (random.chance(unrest)) rig.wait(random.between(0, 300) * 1ms);
    Rig::Packet first = next;
    const std::uint64_t corruption = random.chance(unrest) ? 20 * numbering.step : 0;
    first.id =
        numbering.counts == Numbering::Counts::nothing ? 0 : numbering.wrap(next.id + corruption);
    first.fill = static_cast<std::uint8_t>(random.between(1, 200));
    std::uint64_t count = own_ids ? random.between(1, 40) : rules.frame_bytes / Rig::kPayload;
    if (own_ids && numbering.period != 0)
      count = std::min(count, (numbering.period - 1 - first.id) / numbering.step + 1);
    rig.add_row(first, static_cast<std::uint16_t>(count), as_coalesced);
    next.id += (own_ids ? count : 1) * numbering.step;
    sent += count;
  }
  rig.finish();
  if (as_coalesced) delivered_whole += rig.delivered_whole();
  std::vector<std::pair<FrameInfo, std::vector<std::uint8_t>>> frames;
  for (const Rig::Frame& frame : rig.delivered()) frames.emplace_back(frame.info, frame.bytes);
  const PacketCounts packets = rig.packets();
  const AssemblyCounters counters = rig.counters();
  return std::tuple(packets.placed, packets.duplicate, packets.late, packets.stray,
                    counters.restarts, counters.frames.complete, counters.frames.missing,
                    rig.warnings().size(), frames);
}

TEST(AssemblyProperty, DeliveringWholeFramesChangesNoResult) {
  std::uint64_t delivered_whole = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    ASSERT_TRUE(play_small_frames(seed, true, delivered_whole) ==
                play_small_frames(seed, false, delivered_whole))
        << "seed " << seed;
  }
  EXPECT_GT(delivered_whole, 50'000);
}

}  // namespace
}  // namespace headrace::test
