// UCX's settings, from the environment and from ucx.conf files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/wire/protocol.hpp"

namespace headrace {

/// Returns the UCX_ variables that apply to this process. It leaves out the sections of ucx.conf
/// that are for particular hardware.
std::vector<protocol::Variable> own_variables();

/// Returns the first of `names` that is set.
std::optional<protocol::Variable> find_variable(const std::vector<protocol::Variable>& variables,
                                                std::initializer_list<std::string_view> names);
bool is_off(const protocol::Variable& variable);

/// Returns text such as "UCX_TLS=tcp", followed by the file that sets the variable, if any.
std::string describe(const protocol::Variable& variable);
std::string describe(const std::vector<protocol::Variable>& variables);
/// Returns a shell command that removes the variables.
std::string removal_of(const std::vector<protocol::Variable>& variables);

}  // namespace headrace
