#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"
#include "core/log.hpp"

namespace headrace {

/// Follows the network interface of one name, which may go down, be removed and come back, and
/// counts what its NIC drops. Only one thread may use it.
class InterfaceWatch {
 public:
  /// Of several watches on one interface, only one `reports`: it writes the messages and counts the
  /// drops.
  InterfaceWatch(std::string name, bool reports);

  /// Looks for changes, without waiting. The kernel ties sockets to an interface and not to its
  /// name, so this calls `attach` when a new interface of the name is up. An Error from it costs a
  /// warning, and it is called again at the next change.
  void check(const std::function<void()>& attach);
  /// The packets of any traffic that the NIC has dropped for want of buffers since the last call.
  /// It asks only twice a second, since some drivers ask the NIC's firmware, which is slow.
  std::uint64_t new_misses();

 private:
  enum class State : std::uint8_t { gone, down, no_carrier, up };
  struct Found {
    State state = State::gone;
    int index = 0;
  };

  /// Returns whether any interface has changed.
  bool read_events();
  [[nodiscard]] Found query() const;
  [[nodiscard]] std::uint64_t total_misses() const;
  void announce(State state);

  std::string name_;
  bool reports_;
  FileDescriptor events_;
  Found last_;
  bool detached_ = false;
  std::uint64_t misses_ = 0;
  Ticker miss_check_{500ms};
  log::Throttle messages_{log::Logger(), 20, 10s};
};

}  // namespace headrace
