// Compares the CPU back end, and the CUDA one with each kind of memory, with element-by-element
// code.
#include "compute/backend.hpp"

#include <algorithm>
#include <latch>
#include <optional>
#include <thread>

#include "core/clock.hpp"
#include "memory/buffer.hpp"
#include "stream_gate.hpp"
#include "support.hpp"

namespace headrace {
namespace {

class BackendTest : public testing::TestWithParam<MemoryKind> {
 protected:
  void SetUp() override {
    if (on_cpu()) return;
    if (const std::string why = test::why_no_gpu(); !why.empty()) GTEST_SKIP() << why;
  }

  static bool on_cpu() { return GetParam() == MemoryKind::host; }

  /// Cuts random frames into payloads, spreads them over `works` submissions, and compares the
  /// results.
  static void run(test::Random& random, const Transform& transform, std::uint32_t elements,
                  std::uint32_t longest_payload, std::uint32_t widest_gap, std::uint64_t works) {
    constexpr std::uint32_t kFrames = 5;
    const auto element = static_cast<std::uint32_t>(size_of(transform.dtype));
    const BackendSpec spec{elements * element, kFrames, transform};
    std::vector<std::byte> frames(std::size_t{kFrames} * spec.frame_bytes);
    random.fill(frames);
    const Buffer packets(on_cpu() ? MemoryKind::host : MemoryKind::pinned, 16 * kMiB);
    const Buffer output(GetParam(), frames.size());
    const auto backend =
        on_cpu() ? make_cpu_backend(spec, {.threads = 3}) : make_cuda_backend(spec, gpu::open(0));

    std::vector<Work> submissions(works);
    std::byte* next = packets.data();
    for (std::uint32_t slot = 0; slot < kFrames; ++slot) {
      const std::uint32_t grain = slot % 2 == 0 ? element : 1;
      for (std::uint32_t at = 0, size = 0; at < spec.frame_bytes; at += size, next += size) {
        size = std::min(round_up(random.between(1, longest_payload), grain), spec.frame_bytes - at);
        const std::uint32_t gap = random.between(0, widest_gap);
        next += gap;
        Fragment coalesced{.data = next, .position = at, .size = static_cast<std::uint16_t>(size)};
        if (size + gap <= UINT16_MAX && random.chance(0.3)) {
          coalesced.count = static_cast<std::uint16_t>(random.between(
              1, std::min(spec.frame_bytes - at, Fragment::kMaxCoalescedBytes / 4) / size));
          coalesced.stride = static_cast<std::uint16_t>(size + gap);
        }
        for (std::size_t i = 0; i < coalesced.count; ++i)
          std::copy_n(&frames[slot * spec.frame_bytes + at + i * size], size,
                      next + i * coalesced.stride);
        submissions[random.between<std::size_t>(0, works - 1)].place(
            slot, coalesced, coalesced.count == 1 && random.chance(0.02));
        at += coalesced.total_bytes() - size;
        next += std::size_t{coalesced.count - 1U} * coalesced.stride;
      }
      submissions.back().finishes.push_back(
          {slot, output.data() + std::size_t{slot} * spec.frame_bytes});
    }
    const std::uint32_t hole = random.between(0, elements - 1) * element;
    submissions.back().holes.push_back({output.data() + hole, spec.frame_bytes - hole});
    for (const Work& work : submissions) backend->submit(work);
    for (const Time deadline = now() + 60s; backend->completed() < works;)
      ASSERT_LT(now(), deadline);

    transform.visit([&](auto value) {
      for (std::size_t at = 0; at < frames.size(); at += sizeof value) {
        std::memcpy(&value, &frames[at], sizeof value);
        value = transform(value);
        std::memcpy(&frames[at], &value, sizeof value);
      }
    });
    std::fill(frames.begin() + hole, frames.begin() + spec.frame_bytes, std::byte{});
    std::vector<std::byte> result(frames.size());
    if (on_cpu()) {
      std::copy_n(output.data(), result.size(), result.begin());
    } else {
      gpu::copy(result.data(), output.data(), result.size());
    }
    ASSERT_EQ(std::ranges::mismatch(result, frames).in1 - result.begin(), result.size());
  }
};

TEST_P(BackendTest, EveryTypeAtAnyAlignment) {
  test::Random random(1);
  for (int type = 0; type <= static_cast<int>(DType::complex128); ++type) {
    const auto dtype = static_cast<DType>(type);
    const bool scalable = dtype != DType::float16 && dtype < DType::complex64;
    for (std::uint32_t round = 0; round < 4; ++round) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << " round " << round);
      // The last scale overflows every type, and makes NaNs of floats' infinities.
      Transform transform{dtype,
                          round % 2 == 1 && size_of(dtype) > 1,
                          scalable ? round : 0,
                          {{{1.25F, -32}, {-0.3F, 100.5F}, {3e38F, 0}}}};
      run(random, transform, random.between(1, 3000), 700, 50, 1 + round % 2);
    }
  }
}

TEST_P(BackendTest, DenseAndSparsePacketBuffers) {
  test::Random random(2);
  const Transform transform{DType::uint16, false, 1, {{{1.25F, -32}}}};
  run(random, transform, 256 * 256, 9000, 38, 1);
  run(random, transform, 256 * 256, 9000, 38, 3);
  run(random, transform, 256 * 256, 300, 20, 2);
  run(random, transform, 256 * 256, 9000, 70000, 2);
}

TEST_P(BackendTest, PlacingGoesOnWhileAStageIsStuckAndLaterStagesSeeIt) {
  constexpr std::uint32_t kPayload = 32 * kKiB;
  const BackendSpec spec{kMiB, 1, {}};
  const Buffer packets(on_cpu() ? MemoryKind::host : MemoryKind::pinned, kMiB);
  const Buffer batch(GetParam(), kMiB);
  const Buffer result(packets.kind(), kMiB);
  std::fill_n(packets.data(), kMiB, std::byte{7});
  Work work;
  for (std::uint32_t at = 0; at < kMiB; at += kPayload)
    work.place(0, {.data = packets.data() + at, .position = at, .size = kPayload}, false);
  work.finishes.push_back({0, batch.data()});

  std::latch cpu_gate(1);
  const auto backend =
      on_cpu() ? make_cpu_backend(spec, {.threads = 2}) : make_cuda_backend(spec, gpu::open(0));
  Processor& processor = backend->processor();
  // CUDA may wait for the whole GPU when it loads a kernel.
  const Copy copy{batch.data(), result.data(), kMiB};
  processor.copy({&copy, 1});
  processor.wait();
  std::optional<test::StreamGate> gpu_gate;
  if (on_cpu()) {
    processor.enqueue([&] { cpu_gate.wait(); });
  } else {
    gpu_gate.emplace(std::shared_ptr<CUstream_st>(processor.stream(), [](auto*) {}));
  }
  backend->submit(work);
  backend->hand_over();
  processor.copy({&copy, 1});
  const std::uint64_t fence = processor.record_fence();
  for (const Time deadline = now() + 30s; backend->completed() == 0 && now() < deadline;)
    std::this_thread::yield();
  EXPECT_EQ(backend->completed(), 1);
  EXPECT_LT(processor.completed_fence(), fence);
  cpu_gate.count_down();
  if (gpu_gate) gpu_gate->open();
  backend->wait();
  EXPECT_EQ(std::count(result.data(), result.data() + kMiB, std::byte{7}), kMiB);
}

INSTANTIATE_TEST_SUITE_P(Into, BackendTest,
                         testing::Values(MemoryKind::host, MemoryKind::pinned, MemoryKind::device),
                         [](const auto& memory) { return std::string(name_of(memory.param)); });

TEST(ScaleOffset, ClampsAndRoundsToEven) {
  const ScaleOffset step{1.25F, -32};
  EXPECT_EQ(scale_offset<std::uint16_t>(0, step), 0);
  EXPECT_EQ(scale_offset<std::uint16_t>(26, step), 0);   // 0.5
  EXPECT_EQ(scale_offset<std::uint16_t>(30, step), 6);   // 5.5
  EXPECT_EQ(scale_offset<std::uint16_t>(34, step), 10);  // 10.5
  EXPECT_EQ(scale_offset<std::uint16_t>(60000, step), 65535);
  EXPECT_EQ(scale_offset<std::int8_t>(-100, step), -128);
  EXPECT_EQ(scale_offset<std::uint32_t>(4'000'000'000, step), 4'294'967'295);
}

}  // namespace
}  // namespace headrace
