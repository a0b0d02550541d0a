#pragma once

#include <string_view>

namespace headrace::cli {

/// Sends a state, such as `READY=1`, to the socket that NOTIFY_SOCKET names, as sd_notify(3)
/// describes. Without that variable it does nothing, and if it cannot send it warns.
void notify_service_manager(std::string_view state);

}  // namespace headrace::cli
