#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "control/commands.hpp"
#include "core/address.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// The `control` section of a pipeline file.
struct ControlOptions {
  /// Paths are relative to `folder`. Throws InputError.
  static ControlOptions read(const Setting& control, const std::filesystem::path& folder);

  Address listen;
  /// It is absolute, and has no symbolic links.
  std::filesystem::path folder;
  std::string token;
};

/// Answers the requests of docs/control.md, on threads of its own, until it is destroyed.
class ControlServer {
 public:
  static std::unique_ptr<ControlServer> open(const ControlOptions& options, Commands commands);
  virtual ~ControlServer() = default;

  [[nodiscard]] virtual Address address() const = 0;
};

}  // namespace headrace
