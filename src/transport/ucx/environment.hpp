// UCX's settings, from the environment and from ucx.conf files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/wire/protocol.hpp"

namespace headrace {

/// Without the sections of ucx.conf that are for particular hardware.
std::vector<protocol::Variable> own_variables();

/// The first of these names that is set.
std::optional<protocol::Variable> find_variable(const std::vector<protocol::Variable>& variables,
                                                std::initializer_list<std::string_view> names);
bool is_off(const protocol::Variable& variable);

/// Such as "UCX_TLS=tcp", with its file if it has one.
std::string describe(const protocol::Variable& variable);
std::string describe(const std::vector<protocol::Variable>& variables);
/// The shell command that removes them.
std::string removal_of(const std::vector<protocol::Variable>& variables);

}  // namespace headrace
