// The `compress` stage: each frame becomes a chunk of bitshuffle and LZ4.
#include <nlohmann/json.hpp>

#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "stages/compress/compression.hpp"
#include "stages/launch.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Step open_compress(const Compression& compression, const StageContext& context) {
  std::size_t bytes = cpu::compression_scratch(compression);
  if constexpr (kWithCuda) {
    if (context.processor.stream() != nullptr) bytes = cuda::compression_scratch(compression);
  }
  const auto scratch =
      std::make_shared<Buffer>(context.processor.memory(), context.max_frames * bytes);
  return [=](const Frames& frames, auto) {
    run_on(context.processor, cpu::compress, HEADRACE_CUDA_ONLY(cuda::compress), compression,
           frames, scratch->data(), context.totals);
  };
}

Stage make_compress(const StageRequest& request) {
  if (const Setting* codec = request.setting.find("codec")) std::ignore = codec->choice({"bslz4"});
  const std::size_t plain_bytes = request.input.bytes();
  const std::size_t element_bytes = size_of(request.input.dtype);
  const std::size_t most_bytes = bslz4::most_bytes(plain_bytes);
  const Compression compression{static_cast<std::uint32_t>(plain_bytes),
                                static_cast<std::uint32_t>(element_bytes),
                                static_cast<std::uint32_t>(most_bytes)};
  Stage stage = request.begin({{"codec", "bslz4"}});
  stage.sized = {"compressed", most_bytes, {0}, lay_out_compressed};
  stage.lost_input = Stage::LostInput::blanks;
  stage.values = Stage::Values::same;
  stage.open = [=](const StageContext& context) { return open_compress(compression, context); };
  return stage;
}

}  // namespace

StageType stage_types::compress() { return {{"codec"}, make_compress}; }

}  // namespace headrace
