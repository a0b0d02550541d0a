#pragma once

#include <memory>

#include "record/frame_store.hpp"

namespace headrace::sigmf {

/// Opens an archive, or either file of a pair. Throws Error.
std::unique_ptr<FrameStore> open_sigmf_store(const ReplayOptions& options);

}  // namespace headrace::sigmf
