#include "engine/receive_thread.hpp"

#include <utility>

#include "core/at_exit.hpp"
#include "core/log.hpp"
#include "core/polling.hpp"

namespace headrace {

ReceiveThread::ReceiveThread(std::vector<Lane*> lanes, std::size_t index, bool polls)
    : lanes_(std::move(lanes)), thread_("hr-receive-" + std::to_string(index), [this, polls] {
        const log::Logger logger;
        const Polling polling(polls, &logger);
        receive();
      }) {}

void ReceiveThread::abandon() {
  abandoned_ = true;
  for (const Lane* lane : lanes_) lane->feed().stop();
}

void ReceiveThread::receive() {
  std::vector<Lane*> running = lanes_;
  const AtExit finish([&] {
    for (Lane* lane : running) lane->finish();
  });
  while (!running.empty() && !abandoned_) {
    bool has_read = false;
    for (Lane* lane : running) has_read |= lane->take_turn();
    // Only one ring can wake the thread, so the wait is shorter if there are more.
    if (!has_read) running.front()->feed().ring().wait(Lane::kShedAfter / std::ssize(running));
    std::erase_if(running, std::mem_fn(&Lane::finished));
  }
}

}  // namespace headrace
