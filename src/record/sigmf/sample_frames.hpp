#pragma once

#include <memory>
#include <optional>

#include "record/frame_store.hpp"
#include "record/locked_file.hpp"
#include "record/sigmf/sigmf_description.hpp"

namespace headrace::sigmf {

/// Cuts the samples of any SigMF recording into frames, from its metadata alone. They lie in
/// `dataset` of the file. `samples` is the length of a frame, if the user chose one. Throws Error.
std::unique_ptr<FrameStore> cut_into_frames(InputFile file, ByteRange dataset,
                                            Description description,
                                            std::optional<std::uint64_t> samples);

}  // namespace headrace::sigmf
