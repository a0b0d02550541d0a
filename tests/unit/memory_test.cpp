// Free and held memory add up, whatever order it comes back in.
#include <list>

#include "core/extents.hpp"
#include "engine/work_scheduler.hpp"
#include "support.hpp"

namespace headrace {
namespace {

TEST(Extents, AgreeWithAByteMap) {
  constexpr std::uint64_t kSize = 200;
  test::Random random(1);
  Extents extents(kSize);
  std::vector<bool> taken(kSize + 50, false);
  std::fill(taken.begin() + kSize, taken.end(), true);
  std::vector<ByteRange> held;
  for (int i = 0; i < 5000; ++i) {
    const ByteRange wanted{random.between(0, kSize), random.between(1, 30)};
    const auto first = taken.begin() + static_cast<std::ptrdiff_t>(wanted.offset);
    const bool free =
        std::count(first, first + static_cast<std::ptrdiff_t>(wanted.size), true) == 0;
    ASSERT_EQ(extents.take(wanted), free);
    if (free) {
      std::fill_n(first, wanted.size, true);
      held.push_back(wanted);
    } else if (!held.empty() && random.chance(0.4)) {
      std::swap(held[random.between<std::size_t>(0, held.size() - 1)], held.back());
      extents.give_back(held.back());
      std::fill_n(taken.begin() + static_cast<std::ptrdiff_t>(held.back().offset), held.back().size,
                  false);
      held.pop_back();
    }
    ASSERT_EQ(extents.free_bytes(), std::count(taken.begin(), taken.end(), false));
  }
  for (const ByteRange& range : held) extents.give_back(range);
  EXPECT_EQ(extents.find(kSize), (ByteRange{0, kSize}));
}

TEST(FramePool, AByteIsFreeOnlyWhenNoLeaseCoversIt) {
  constexpr std::uint64_t kSize = 200;
  test::Random random(3);
  FramePool pool(Buffer(MemoryKind::host, kSize));
  std::list<FramePool::Lease> leases;
  const auto uncovered = [&] {
    std::vector<bool> covered(kSize, false);
    for (const FramePool::Lease& lease : leases) {
      std::fill_n(covered.begin() + static_cast<std::ptrdiff_t>(lease.range().offset),
                  lease.range().size, true);
    }
    return std::ranges::count(covered, false);
  };
  for (int i = 0; i < 5000; ++i) {
    const auto any = std::next(leases.begin(), random.between<long>(0, std::ssize(leases)));
    if (any == leases.end()) {
      if (auto lease = pool.borrow(random.between(1, 8), 5)) leases.push_back(std::move(*lease));
    } else if (random.chance(0.45)) {
      const auto offset = random.between<std::uint64_t>(0, any->range().size);
      leases.push_back(
          any->share({offset, random.between<std::uint64_t>(0, any->range().size - offset)}));
    } else {
      leases.erase(any);
    }
    ASSERT_EQ(pool.free_bytes(), uncovered());
  }
  leases.clear();
  EXPECT_TRUE(pool.borrow(1, kSize));
}

TEST(PacketRing, NeverHandsOutWhatIsStillHeld) {
  PacketRing ring(MemoryKind::host, 1000);
  ASSERT_EQ(ring.reserve(600), ring.data());
  ring.commit(600);
  const std::uint64_t first = ring.head();
  ASSERT_EQ(ring.reserve(300), ring.data() + 600);
  ring.commit(300);
  EXPECT_EQ(ring.reserve(200), nullptr);
  ring.give_back(first);
  EXPECT_EQ(ring.reserve(601), nullptr);
  EXPECT_EQ(ring.reserve(600), ring.data());
}

TEST(WorkScheduler, EveryBufferIsReturnedUnderLoss) {
  constexpr std::uint32_t kFrameBytes = 64;
  constexpr std::uint32_t kSlots = 6;
  test::Random random(2);
  FramePool pool(Buffer(MemoryKind::host, std::size_t{64} * kFrameBytes));
  PacketRing ring(MemoryKind::host, 4096);
  std::list<SharedBatch> held;
  std::uint64_t delivered = 0;
  const auto hold = [&](const SharedBatch& batch) {
    for (std::size_t i = 0; i < batch->frames.size(); ++i) {
      ASSERT_EQ(batch->memory.data()[i * kFrameBytes], static_cast<std::byte>(batch->frames[i].id));
    }
    held.push_back(batch);
    while (held.size() > 6) held.erase(std::next(held.begin(), random.between(0, 6)));
  };
  const Chain chain{{DType::uint8, {kFrameBytes}}};
  WorkScheduler scheduler({kSlots, {1h}, {chain, false, 4, {}, pool, hold}},
                          make_cpu_backend({kFrameBytes, kSlots, {}}));
  for (std::uint64_t id = 0; id < 2000; ++id) {
    std::byte* payload = ring.reserve(kFrameBytes);
    ASSERT_NE(payload, nullptr);
    std::fill_n(payload, kFrameBytes, static_cast<std::byte>(id));
    ring.commit(kFrameBytes);
    const SlotIndex slot = scheduler.open();
    scheduler.place(slot, {.data = payload, .size = kFrameBytes}, Lifetime::burst);
    scheduler.give_back_later(ring, ring.head());
    if (random.chance(0.3)) {
      scheduler.discard(slot);
    } else {
      scheduler.deliver(slot, {.id = id, .size = kFrameBytes}, 0);
      ++delivered;
    }
    if (random.chance(0.1)) scheduler.poll(now() + (random.chance(0.5) ? 2h : 0h), true);
  }
  scheduler.drain();
  std::uint64_t held_bytes = 0;
  for (const SharedBatch& batch : held) held_bytes += batch->frames.size() * kFrameBytes;
  EXPECT_EQ(pool.free_bytes() + held_bytes, pool.buffer().size());
  EXPECT_EQ(scheduler.free_slots(), kSlots);
  EXPECT_EQ(scheduler.counters().published, delivered);
  EXPECT_EQ(ring.used(), 0);
}

}  // namespace
}  // namespace headrace
