#pragma once

#include <string>

namespace headrace::log {

/// Has another thread write it, so that a stopped terminal or an unread pipe stops no stream.
/// Unless stderr is stuck already, it waits a moment for that. What finds the queue full is
/// counted.
void queue_for_stderr(std::string text, bool droppable);
/// Waits until the queue is empty, or for five seconds. It also runs at exit.
void flush();

}  // namespace headrace::log
