#pragma once

#include <filesystem>

#include "record/record_options.hpp"
#include "stages/chain.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Reads the `record` section, but for `history`. `stream` is what `chain` gives, and paths are
/// relative to `folder`. Throws InputError.
RecordOptions read_record(const Setting& record, const std::filesystem::path& folder,
                          const Chain& chain, const StreamInfo& stream);

/// Gives later recordings the pixel mask of these stages. Call it for each change of their values,
/// before the change takes effect.
void remember_mask(const RecordOptions& options, const Chain& chain);

}  // namespace headrace
