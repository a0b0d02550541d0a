#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "control/commands.hpp"
#include "history/dump.hpp"

namespace headrace {

/// The dumps that are being written, and the results of the latest others. Any thread may use it.
class DumpList {
 public:
  static constexpr std::size_t kMostAtOnce = 8;
  static constexpr std::size_t kRemembered = 1000;

  /// Throws Conflict if as many as may be are being written.
  void check_room();
  /// The dump must have started.
  void add(std::uint64_t id, std::shared_ptr<Dump> dump);
  /// Throws NotFound.
  [[nodiscard]] Progress progress(std::uint64_t id) const;
  [[nodiscard]] std::vector<Progress> latest(std::size_t count) const;
  [[nodiscard]] bool all_finished() const;

 private:
  struct Job {
    [[nodiscard]] Progress progress() const { return dump ? dump->progress() : result; }

    std::shared_ptr<Dump> dump;
    Progress result{};
  };

  mutable std::mutex mutex_;
  std::map<std::uint64_t, Job> jobs_;
};

}  // namespace headrace
