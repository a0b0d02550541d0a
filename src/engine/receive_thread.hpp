#pragma once

#include <vector>

#include "core/thread.hpp"
#include "engine/lane.hpp"

namespace headrace {

/// Gives one or more lanes their turns, until all have ended. The lanes must outlive it, and their
/// feeds must be open.
class ReceiveThread {
 public:
  ReceiveThread(std::vector<Lane*> lanes, std::size_t index, bool polls = false);
  ReceiveThread(ReceiveThread&&) = delete;
  ~ReceiveThread() { abandon(); }

  /// Stops the thread without queueing the packets that are still waiting.
  void abandon();
  [[nodiscard]] bool failed() const { return thread_.failed(); }
  void join() { thread_.join(); }

 private:
  void receive();

  std::vector<Lane*> lanes_;
  std::atomic<bool> abandoned_{false};
  NamedThread thread_;
};

}  // namespace headrace
