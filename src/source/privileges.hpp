// What to tell a user whose process may not read raw Ethernet.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// A command that gives this program the capabilities, which are named as setcap spells them after
/// `cap_`.
std::string how_to_grant(const std::vector<std::string_view>& capabilities);

/// Throws InputError, which says that the kernel did not allow `action`, and how to grant the
/// capabilities of an xdp source, and one more if it is named.
[[noreturn]] void reject_for_xdp_privileges(std::string_view action, std::string_view also = {});

}  // namespace headrace
