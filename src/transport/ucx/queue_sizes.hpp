// UCX writes into a peer's shared-memory queue as if that had its own sizes, which corrupts the
// peer's memory if they differ. A consumer therefore adopts its relay's.
#pragma once

#include <map>
#include <string>

namespace headrace::ucx {

/// Returns the sizes in effect in this process, as in "POSIX_FIFO_SIZE=256 POSIX_SEG_SIZE=8256".
std::string queue_sizes();

/// Returns those of a relay's `queue_sizes` that differ from this process's, by their names. Throws
/// Error for a value that is no size, or is above 16 MiB.
std::map<std::string, std::string> queue_sizes_to_adopt(const std::string& relays);

}  // namespace headrace::ucx
