#pragma once

namespace headrace::ucx {

/// Throws Error unless UCX's background thread is running, or could start. UCX starts it with the
/// first context or worker, and aborts the process if that fails.
void require_async_thread();

}  // namespace headrace::ucx
