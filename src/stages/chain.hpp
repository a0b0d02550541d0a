#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/part_grid.hpp"
#include "stages/own_stages.hpp"
#include "stages/stage.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// What stages need to know of the rest of the pipeline.
struct ChainContext {
  std::filesystem::path folder;
  std::vector<std::string> fields;
  bool delivers_incomplete = false;
  OwnStages own_stages;
  /// Where the detector's parts lie in the stage's input, if that is known.
  std::optional<PartGrid> parts;
  /// Whether the layout flags payloads that a Jungfrau sent in high gain.
  bool flags_high_gain = false;
  /// Returns the GPU on which the stages will run, if any. Finding that out starts CUDA. If it is
  /// not set, they run on the CPU.
  std::function<std::optional<int>()> gpu;
  /// Whether the stages' values may change while the relay runs.
  bool changeable = false;
  /// From one frame's id to the next, or 0 if the steps are uneven.
  std::uint64_t id_step = 1;
  /// Whether no stage has changed the values that the instrument sent.
  bool raw_values = true;
};

/// What a stage was made from, so that it can be made again with other values.
struct StageRecipe {
  Setting setting;
  ChainContext context;
};

/// A pipeline's stages, each checked against the one before.
struct Chain {
  static constexpr std::size_t kMaxStages = 32;
  /// The most fields that a frame may have once a stage has added any.
  static constexpr std::size_t kMaxFields = 32;

  /// Also reads the files that the stages name. Throws InputError.
  static Chain read(const Setting& list, const FrameType& input, ChainContext context);

  [[nodiscard]] const FrameType& output() const {
    return stages.empty() ? input : stages.back().output;
  }
  /// The largest size that an input frame can have.
  [[nodiscard]] std::size_t input_bytes() const { return sized_input.value_or(input.bytes()); }
  /// The largest size that an output frame can have.
  [[nodiscard]] std::size_t output_bytes() const {
    return stages.empty() ? input_bytes() : stages.back().output_bytes();
  }
  /// Null unless the last stage decides the size of each frame.
  [[nodiscard]] const SizedOutput* sized_output() const {
    if (stages.empty()) return nullptr;
    const std::optional<SizedOutput>& sized = stages.back().sized;
    return sized ? &*sized : nullptr;
  }
  /// Whether the frames' values decide how many bytes come out.
  [[nodiscard]] bool has_variable_output() const;
  /// Whether any stage gives results, so that the chain needs a thread of its own.
  [[nodiscard]] bool gives_results() const;
  /// Whether any stage does more than compress, so that what describes the input no longer holds.
  [[nodiscard]] bool changes_frames() const;
  /// Whether any stage writes frames.
  [[nodiscard]] bool writes() const;
  /// The number of fields in the input of a stage.
  [[nodiscard]] std::size_t fields_before(std::size_t index) const;
  /// Names a stage for a message, as in `stages.1 (plugin libsum.so)`.
  [[nodiscard]] std::string name_of_stage(std::size_t index) const;
  /// The stage that needs to know which ranges of each frame were flagged, or null.
  [[nodiscard]] const Stage* flag_reader() const;
  /// Returns the Transform that does all that these stages do, if there is one. The back end
  /// applies it as frames enter their batch, so no ChainRunner is needed. Lost elements are then 0,
  /// even floats, and a ChainRunner gives the same bits for such a chain.
  [[nodiscard]] std::optional<Transform> as_transform(bool big_endian) const;
  /// Whether lost floats become 0 instead of NaN, as they do in a Transform.
  [[nodiscard]] bool zeroes_losses() const;
  /// The most memory that one frame needs in any stage.
  [[nodiscard]] std::size_t widest_bytes() const;
  [[nodiscard]] std::vector<StageInfo> infos() const;
  /// Throws InputError if a stage cannot run on that kind of device.
  void check_device(bool on_gpu) const;

  FrameType input;
  std::vector<Stage> stages;
  std::size_t kept_fields = 0;
  /// The names of the output's fields: those of the input, and then those that stages add.
  std::vector<std::string> fields;
  /// What is still known of the output's parts.
  std::optional<PartGrid> parts;
  /// The most bytes of an input frame, if each has a size of its own. Only a chain without stages
  /// can pass such frames on.
  std::optional<std::size_t> sized_input;
  /// Whether an earlier relay's stages have written NaN for the input's lost elements.
  bool input_has_nan = false;
  /// There is one for each stage that was read from a file.
  std::vector<StageRecipe> recipes{};
};

}  // namespace headrace
