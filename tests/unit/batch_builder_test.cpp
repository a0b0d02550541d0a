#include "engine/batch_builder.hpp"

#include <future>

#include "core/units.hpp"
#include "stream_gate.hpp"
#include "support.hpp"

namespace headrace {
namespace {

class NoStageWaitsForTheGpu : public testing::TestWithParam<const char*> {};

TEST_P(NoStageWaitsForTheGpu, EvenIfItIsStuck) {
  if (const std::string why = test::why_no_gpu(); !why.empty()) GTEST_SKIP() << why;
  const Chain chain =
      Chain::read(Setting::parse(GetParam(), "the test"), {DType::uint16, {64, 64, 3}}, {});
  FramePool pool(Buffer(MemoryKind::device, 64 * kMiB));
  const auto stream = gpu::make_stream();
  const auto processor = make_cuda_processor(stream);
  const BatchBuilder::Options options{chain, true, 2, 0, pool, [](const SharedBatch&) {}};
  const auto builder =
      (chain.has_variable_output() ? make_compacting_batch_builder : make_direct_batch_builder)(
          options, *processor);

  constexpr std::uint64_t kBatches = 8;
  test::StreamGate gate(stream);
  auto submitted = std::async(std::launch::async, [&] {
    for (std::uint64_t id = 0; id < 2 * kBatches; id += 2) {
      EXPECT_FALSE(builder->begin({}).empty());
      builder->seal({{{.id = id}, {.id = id + 1, .missing = {{0, 600}}}}, {0, 0}}, 0);
      EXPECT_FALSE(builder->collect(0));
    }
  });
  EXPECT_EQ(submitted.wait_for(30s), std::future_status::ready);
  gate.open();
  submitted.get();
  for (const Time deadline = now() + 60s; builder->computing(); builder->collect(0))
    ASSERT_LT(now(), deadline);
  EXPECT_EQ(builder->counters().published, 2 * kBatches);
}

INSTANTIATE_TEST_SUITE_P(
    Chains, NoStageWaitsForTheGpu,
    testing::Values("[{type: jungfrau, pedestal: [-9, 0, 0], gain: [1, 1, 1]},"
                    " {type: veto, threshold: 1}, {type: sparsify, threshold: 1}]",
                    "[{type: crop, shape: [32, 32]}, {type: bin, size: [2, 2]},"
                    " {type: normalize, mean: 0, std: 1}, {type: spectrum, size: 8}]"));

}  // namespace
}  // namespace headrace
