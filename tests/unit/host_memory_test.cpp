// Which range of a pool a producer gets, and how bytes are copied into it.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "core/parallel_copy.hpp"
#include "memory/huge_pages.hpp"
#include "transport/publish/gathering.hpp"
#include "transport/publish/reuse_chooser.hpp"

namespace headrace {
namespace {

/// Fills slots of 2 MiB at these times for each, and returns the fraction that were taken in turn.
double share_in_turn(ReuseChooser& chooser, int slots, Duration lowest, Duration in_turn) {
  int taken = 0;
  for (int slot = 0; slot < slots; ++slot) {
    const Reuse reuse = chooser.next();
    taken += reuse == Reuse::in_turn ? 1 : 0;
    chooser.record(reuse, 2 * kMiB, reuse == Reuse::in_turn ? in_turn : lowest);
  }
  return static_cast<double>(taken) / slots;
}

TEST(ReuseChooser, FollowsTheFasterKindAsThatChanges) {
  ReuseChooser chooser;
  EXPECT_GT(share_in_turn(chooser, 2000, 370us, 150us), 0.97);
  share_in_turn(chooser, 2000, 70us, 150us);
  EXPECT_LT(share_in_turn(chooser, 2000, 70us, 150us), 0.03);
  EXPECT_GT(share_in_turn(chooser, 200, 370us, 150us), 0.9);
}

TEST(ReuseChooser, KeepsItsChoiceAfterAStall) {
  ReuseChooser chooser;
  share_in_turn(chooser, 100, 370us, 150us);
  chooser.record(Reuse::in_turn, 2 * kMiB, 1s);
  EXPECT_EQ(chooser.next(), Reuse::in_turn);
}

TEST(ReuseChooser, PrefersTheLowestRangeIfNeitherIsFaster) {
  ReuseChooser chooser;
  EXPECT_LT(share_in_turn(chooser, 2000, 150us, 150us), 0.03);
}

TEST(ReuseInTurn, GoesRoundHeldRangesAndSparesTheTopQuarter) {
  FramePool pool(Buffer(MemoryKind::host, 800));
  const auto held = pool.borrow(1, 150);
  std::vector<std::uint64_t> offsets(6);
  for (std::uint64_t& offset : offsets) {
    if (const auto lease = pool.borrow(1, 100, {}, Reuse::in_turn)) offset = lease->range().offset;
  }
  EXPECT_EQ(offsets, (std::vector<std::uint64_t>{150, 250, 350, 450, 150, 250}));
  EXPECT_TRUE(pool.borrow(1, 650, {}, Reuse::in_turn)) << "the whole pool is still of use";
}

TEST(Gathering, PaysOnlyForManyBatchesAtAHighRate) {
  Gathering gathering(true);
  Time time = now();
  EXPECT_FALSE(gathering.pays(time));
  const auto after = [&](int batches, std::uint64_t bytes) {
    for (int batch = 0; batch < batches; ++batch) gathering.count_batch(bytes);
    return gathering.pays(time += Gathering::kMeasuredOver);
  };
  EXPECT_TRUE(after(6, 2 * kMiB));
  EXPECT_FALSE(after(1, 16 * kMiB));
  EXPECT_FALSE(after(1000, kKiB));
}

TEST(HugePages, AnAlignedMappingShowsTheSameBytesAndKeepsTheFirst) {
  constexpr std::size_t kBytes = 6 * kMiB;
  auto* const area = static_cast<std::byte*>(
      mmap(nullptr, kBytes + kMiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::byte* const first =
      reinterpret_cast<std::uintptr_t>(area) % (2 * kMiB) == 0 ? area + kMiB : area;
  bool mapped = true;
  const auto unmap = [&](std::byte*) { mapped = munmap(area, kBytes + kMiB) != 0; };
  auto second = aligned_for_huge_pages({first, unmap}, kBytes);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.get()) % (2 * kMiB), 0U);
  ASSERT_TRUE(mapped);
  second.get()[kBytes - 1] = std::byte{7};
  EXPECT_EQ(first[kBytes - 1], std::byte{7});
  second.reset();
  EXPECT_FALSE(mapped);
}

TEST(ParallelCopy, CopiesExactlyItsBytesAtAnyAlignment) {
  std::vector<std::byte> from(3 * kMiB);
  for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(1 + i % 251);
  ParallelCopy copier;
  for (const std::size_t size : {std::size_t{1}, kMiB, kMiB + 63, 2 * kMiB + 5}) {
    for (const std::size_t offset : {0, 1, 48, 63}) {
      const Bytes bytes = Bytes(from).subspan(7, size);
      std::vector<std::byte> expected(size + 128);
      std::ranges::copy(bytes, expected.data() + offset);
      std::vector<std::byte> to(expected.size());
      copier.copy(to.data() + offset, bytes);
      EXPECT_TRUE(to == expected) << size << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace headrace
