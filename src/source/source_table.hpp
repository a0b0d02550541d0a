// The table of source types.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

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
  TYPE(generator)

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

struct SourceType {
  /// Throws InputError for a wrong key, usually through `Setting::refuse`.
  using Read = std::unique_ptr<Source>(const SourceRequest&);

  /// Every source also has the keys `type` and `ring`.
  SourceType(std::vector<std::string_view> own_keys, Read& reader)
      : keys(std::move(own_keys)), read(&reader) {}

  std::vector<std::string_view> keys;
  Read* read;
  /// Advice on what to write instead, for keys of other types that users tend to give this one.
  std::map<std::string_view, std::string_view> hints;
};

namespace source_types {
#define HEADRACE_DECLARE(name) SourceType name();
HEADRACE_SOURCE_TYPES(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
}  // namespace source_types

/// Reads all of the `source` section but `ring`. Throws InputError.
std::unique_ptr<Source> read_source(const SourceRequest& request);

}  // namespace headrace
