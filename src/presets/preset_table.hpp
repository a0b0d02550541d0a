// The table of presets, which are the wire formats that come with Headrace. docs/presets.md
// describes each.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "layout/layout.hpp"
#include "presets/guess.hpp"
#include "presets/sample.hpp"
#include "yaml/setting.hpp"

// Each line is a `layout.preset`, whose own file defines the function `preset_types::NAME`. A
// function without its line does not compile, and a line without its function does not link.
// `headrace inspect` takes the first preset that recognises a stream, so the formats with the most
// distinctive headers come first.
#define HEADRACE_PRESET_TYPES(TYPE) \
  TYPE(dqri)                        \
  TYPE(spead)                       \
  TYPE(sensor_bridge)               \
  TYPE(vdif)                        \
  TYPE(gvsp)                        \
  TYPE(rfc4175)                     \
  TYPE(vita49)                      \
  TYPE(sls)

namespace headrace {

struct PresetRequest {
  /// The `layout` section. It has no key of another preset.
  const Setting& layout;
  /// The `preset` key, at which to report a frame that the format cannot fill.
  const Setting& preset;
  const std::vector<std::uint64_t>& shape;
  std::uint32_t frame_bytes;
  DType dtype;
  /// `frame.byte_order`. It is unset if the frame is only a guess, which needs no warnings.
  std::optional<bool> big_endian;
};

struct PresetType {
  /// Throws InputError for a wrong key, or for a frame that the format cannot fill.
  using Read = LayoutSpec(const PresetRequest&);
  /// Returns the frame and layout of a stream in this format, and nothing for any other stream.
  using Recognise = std::optional<Guess>(const Samples&);

  /// `own_keys` are the keys of `layout` that need this preset.
  PresetType(std::vector<std::string_view> own_keys, Read& reader, Recognise& recogniser)
      : keys(std::move(own_keys)), read(&reader), recognise(&recogniser) {}

  std::vector<std::string_view> keys;
  Read* read;
  Recognise* recognise;
};

namespace preset_types {
#define HEADRACE_DECLARE(name) PresetType name();
HEADRACE_PRESET_TYPES(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
}  // namespace preset_types

/// Refuses any key of `layout` that is neither among `general_keys` nor a key of the chosen preset.
/// Returns the preset's layout, or an empty one if the section names no preset. Throws InputError.
LayoutSpec read_preset(const Setting& layout, std::vector<std::string_view> general_keys,
                       const StreamInfo& frame, std::optional<bool> big_endian);
std::optional<Guess> recognise_preset(const Samples& samples);

/// Reads a list of two numbers from 1 to 4,096. `meaning` says in an error what they are.
std::array<std::uint32_t, 2> read_pair(const Setting& pair, std::string_view meaning);

}  // namespace headrace
