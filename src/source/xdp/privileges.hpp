#pragma once

#include <string>
#include <string_view>

namespace headrace {

/// A command that gives this program the capabilities of an xdp source, and one more if it is
/// named, as setcap spells it after `cap_`.
std::string how_to_grant_xdp(std::string_view also = {});

/// Throws InputError, which says that the kernel did not allow `action` and gives that command.
[[noreturn]] void reject_for_privileges(std::string_view action, std::string_view also = {});

}  // namespace headrace
