#include "stages/chain_runner.hpp"

#include "support.hpp"

namespace headrace {
namespace {

/// Runs a stage that turns 16 bytes into 4 ones on two frames, of which the first has lost bytes.
/// Returns the output of both.
std::array<std::uint8_t, 8> shrink_after_loss(decltype(Stage::spread) spread) {
  Stage stage{.input = {DType::uint8, {16}}, .output = {DType::uint8, {4}}};
  stage.spread = std::move(spread);
  stage.open = [](const StageContext&) -> Step {
    return
        [](const Frames& frames, auto) { std::fill_n(frames.to, 4 * frames.count, std::byte{1}); };
  };
  const Chain chain{stage.input, {stage}};
  const auto processor = make_cpu_processor();
  ChainRunner runner(chain, *processor, {.max_frames = 2});
  std::array<FrameInfo, 2> frames{{{.missing = {{4, 2}}}, {}}};
  std::array<std::uint8_t, 8> output{};
  std::array<std::byte, 32> input{};
  runner.run(frames, input.data(), reinterpret_cast<std::byte*>(output.data()));
  EXPECT_FALSE(frames[0].complete());
  EXPECT_TRUE(frames[1].complete());
  return output;
}

TEST(ChainRunner, ALossSpoilsTheWholeFrameOfAStageThatResizesItWithoutASpread) {
  EXPECT_EQ(shrink_after_loss({}), (std::array<std::uint8_t, 8>{0, 0, 0, 0, 1, 1, 1, 1}));
}

TEST(ChainRunner, AWrongSpreadCannotReachTheNextFrame) {
  const auto too_far = [](const ElementRanges&) { return ElementRanges{{2, 4}, {6, 1}}; };
  EXPECT_EQ(shrink_after_loss(too_far), (std::array<std::uint8_t, 8>{1, 1, 0, 0, 1, 1, 1, 1}));
}

}  // namespace
}  // namespace headrace
