#pragma once

#include <memory>

#include "record/frame_store.hpp"

namespace headrace {

std::unique_ptr<FrameStore> open_npy_store(const ReplayOptions& options);

}  // namespace headrace
