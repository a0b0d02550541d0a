#pragma once

#include <filesystem>
#include <string>

namespace headrace::ucx {

/// UCX prints its warnings on stdout, among a command's results. This is for programs, not
/// libraries: it sends them to stderr for the whole process.
void log_to_stderr();

/// UCX's warning of variables that it does not use, once a worker has been made after that call.
std::string unused_variables();

std::string version();
/// Where libucp was loaded from.
std::filesystem::path library();

}  // namespace headrace::ucx
