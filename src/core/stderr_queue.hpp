#pragma once

#include <string>

namespace headrace::log {

/// Has another thread write the text, so that a stopped terminal or an unread pipe cannot stall a
/// stream. The call waits up to 20 ms for the write, unless an earlier write is still going on; in
/// that case `droppable` text is left out. Text that finds the queue full is dropped and counted.
void queue_for_stderr(std::string text, bool droppable);
/// Waits until the queue is empty, or for five seconds. It also runs at exit.
void flush();

}  // namespace headrace::log
