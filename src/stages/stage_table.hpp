// The table of built-in stages. To add one, add its line here and define `stage_types::NAME()` in
// its own folder. A definition without its line does not compile, and a line without its definition
// does not link.
#pragma once

#include <string_view>

#include "stages/stage_type.hpp"

// Each name is also the stage's `type` in a pipeline file. Error messages list them in this order.
#define HEADRACE_STAGE_TYPES(TYPE) \
  TYPE(scale_offset)               \
  TYPE(convert)                    \
  TYPE(flat_field)                 \
  TYPE(jungfrau)                   \
  TYPE(reshape)                    \
  TYPE(transpose)                  \
  TYPE(flip)                       \
  TYPE(remap)                      \
  TYPE(crop)                       \
  TYPE(bin)                        \
  TYPE(integrate)                  \
  TYPE(azimuthal)                  \
  TYPE(normalize)                  \
  TYPE(veto)                       \
  TYPE(sparsify)                   \
  TYPE(compress)                   \
  TYPE(spectrum)                   \
  TYPE(pfb)                        \
  TYPE(plugin)                     \
  TYPE(python)

namespace headrace::stage_types {
#define HEADRACE_DECLARE(name) StageType name();
HEADRACE_STAGE_TYPES(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
}  // namespace headrace::stage_types

namespace headrace {

struct NamedStageType {
  std::string_view name;
  StageType (*describe)();
};

/// Looks up the `type` of one entry of `stages`. Throws InputError if it is missing or unknown.
const NamedStageType& find_stage_type(const Setting& stage);

}  // namespace headrace
