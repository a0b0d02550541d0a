#pragma once

#include <cstddef>
#include <filesystem>

namespace headrace {

/// The machine's memory, or less where a container or a batch job has a limit. Touching more would
/// wake the OOM killer rather than fail. `root` holds proc/ and sys/.
std::size_t usable_memory(const std::filesystem::path& root = "/");

}  // namespace headrace
