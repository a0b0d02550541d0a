#pragma once

#include <filesystem>
#include <string>

namespace headrace::ucx {

/// Sends UCX's warnings to stderr. UCX would print them on stdout, among a command's results. This
/// affects the whole process, so only a program should call it, and not a library.
void log_to_stderr();

/// Returns UCX's warning about variables that it does not use. The warning is available once a
/// worker has been created after `log_to_stderr`.
std::string unused_variables();

std::string version();
/// Returns the file from which libucp was loaded.
std::filesystem::path library();

}  // namespace headrace::ucx
