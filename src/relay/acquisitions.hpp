#pragma once

#include "control/commands.hpp"

namespace headrace {

class Acquisitions final : public AcquisitionControl {
 public:
  [[nodiscard]] Progress progress(std::uint64_t) const override { throw NotFound("not built yet"); }
  [[nodiscard]] std::vector<Progress> latest(std::size_t) const override { return {}; }
  void on_over(std::function<void()>) override {}
  std::uint64_t arm(AcquisitionInfo, const std::filesystem::path&,
                    std::optional<Duration>) override {
    throw Conflict("not built yet");
  }
  void end(std::uint64_t) override {}
};

}  // namespace headrace
