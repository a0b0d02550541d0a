#pragma once

#include <cstddef>
#include <filesystem>

namespace headrace {

/// The machine's memory, or the cgroup limit of a container or batch job if that is lower. Touching
/// more would invoke the OOM killer instead of failing. `root` holds proc/ and sys/.
std::size_t usable_memory(const std::filesystem::path& root = "/");

}  // namespace headrace
