#pragma once

#include <cstdint>

#include "history/history.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// Allocates the memory of a history, whose frames have up to `frame_bytes` and come from memory of
/// the kind `from`. Throws InputError if that is too little, or more than the host can give.
Buffer allocate_history(const HistoryOptions& options, std::uint64_t frame_bytes, MemoryKind from);

}  // namespace headrace
