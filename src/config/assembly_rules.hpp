#pragma once

#include "assemble/assembly_rules.hpp"
#include "layout/layout.hpp"

namespace headrace {

/// The rules that follow from a layout, which must outlive them. All others have their defaults.
AssemblyRules assembly_rules_of(const Layout& layout);

}  // namespace headrace
