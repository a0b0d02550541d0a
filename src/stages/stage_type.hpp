// What a stage's own file needs in order to read its keys.
#pragma once

#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "stages/chain.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// One entry of `stages` in a pipeline file, and the frames that it will get.
struct StageRequest {
  std::string_view type;
  const Setting& setting;
  const FrameType& input;
  const ChainContext& context;
  DType source;  ///< The type of the frames before any stage.

  /// Returns a stage whose output type is its input type, for the caller to complete. Consumers get
  /// `parameters` in StageInfo.
  [[nodiscard]] Stage begin(const nlohmann::json& parameters) const;
  /// Throws InputError if the input is complex.
  void need_real() const;
  /// Returns the step from one frame's id to the next. Throws InputError if there is no fixed one.
  [[nodiscard]] std::uint64_t even_id_step() const;
  /// Throws InputError, saying that the stage takes `needs` rather than this input.
  [[noreturn]] void refuse_input(std::string_view needs) const;
};

/// A type of stage, as the table in stage_table.hpp holds it.
struct StageType {
  /// Reads the stage's keys and checks them against its input. Throws InputError.
  using Make = Stage(const StageRequest&);

  StageType(std::initializer_list<std::string_view> own_keys, Make& maker,
            std::initializer_list<std::string_view> changeable_keys = {})
      : keys(own_keys), make(&maker), changeable(changeable_keys) {}

  /// Calls `make`. Stages take a publisher's booleans as bytes, which stay booleans while no value
  /// changes.
  [[nodiscard]] Stage stage_for(const StageRequest& request) const;

  /// The keys beside `type`. Any other key is refused before `make` is called.
  std::vector<std::string_view> keys;
  Make* make;
  /// The keys that may change while the relay runs. Only the stage's step is then replaced, so they
  /// must not affect how losses spread, or how much memory the stage needs.
  std::vector<std::string_view> changeable;
};

inline constexpr std::size_t kLongestAddedField = 64;

/// Throws InputError if the number does not fit a float32.
float read_float(const Setting& setting);
/// Returns the text. Throws InputError unless a field that a stage adds may have it as its name.
std::string parse_field_name(std::string_view text);
/// Reads a number of at least `min` for each of the input's first axes. Throws InputError.
std::vector<std::uint64_t> read_per_axis(const Setting& setting, const FrameType& input,
                                         std::uint64_t min);

}  // namespace headrace
