// The table of source types.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "discovery/give_up.hpp"
#include "source/frame_source.hpp"
#include "source/source.hpp"
#include "yaml/setting.hpp"

// Each line is a `source.type`, whose own file defines the function `source_types::NAME`. A
// function without its line does not compile, and a line without its function does not link.
#define HEADRACE_SOURCE_TYPES(TYPE) \
  TYPE(udp)                         \
  TYPE(capture)                     \
  TYPE(ethernet)                    \
  TYPE(xdp)                         \
  TYPE(daqiri)                      \
  TYPE(generator)                   \
  TYPE(relay)                       \
  TYPE(recording)                   \
  TYPE(stream2)

namespace headrace {

struct SourceRequest {
  /// The `source` section. It has no key that this type does not list.
  const Setting& setting;
  /// Paths are relative to this folder.
  std::filesystem::path folder;
  const Layout& layout;

  /// Whether packets are numbered as they arrive, so that there can be only one feed.
  [[nodiscard]] bool counts_by_arrival() const {
    return layout.numbering().counts == Numbering::Counts::nothing;
  }
};

struct FrameSourceRequest {
  /// These two are as in SourceRequest.
  const Setting& setting;
  std::filesystem::path folder;
  /// What the pipeline's `frame` says. A source that knows its frames itself refuses it.
  std::optional<ArrayType> frame;
  /// The pipeline's `assemble.timeout`, if it has one.
  std::optional<Duration> timeout;
  /// The port of `output.listen`, or 0.
  std::uint16_t listening_port;
  /// As in `Config::load`.
  GiveUp stopped;
};

struct SourceType {
  /// Throws InputError for a wrong key, usually through `Setting::refuse`.
  using Read = std::unique_ptr<Source>(const SourceRequest&);
  using ReadFrames = std::unique_ptr<FrameSource>(const FrameSourceRequest&);

  /// Every source also has the keys `type` and `ring`.
  SourceType(std::vector<std::string_view> own_keys, Read& reader)
      : keys(std::move(own_keys)), read(&reader) {}
  SourceType(std::vector<std::string_view> own_keys, ReadFrames& reader)
      : keys(std::move(own_keys)), read_frames(&reader) {}

  std::vector<std::string_view> keys;
  /// The first is set for a source of packets, and the second for one of frames.
  Read* read = nullptr;
  ReadFrames* read_frames = nullptr;
  /// Advice on what to write instead, for keys of other types that users tend to give this one.
  std::map<std::string_view, std::string_view> hints;
};

namespace source_types {
#define HEADRACE_DECLARE(name) SourceType name();
HEADRACE_SOURCE_TYPES(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
}  // namespace source_types

/// Looks up the type of a `source` section, and checks the names of its keys. Throws InputError.
SourceType find_source_type(const Setting& source);

}  // namespace headrace
