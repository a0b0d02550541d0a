// Formats a survey in the three ways that `headrace inspect` can print it.
#pragma once

#include <filesystem>
#include <string>

#include "tools/inspect/survey.hpp"

namespace headrace::inspect {

std::string as_text(const Survey& survey);
std::string as_json(const Survey& survey);
/// Returns a pipeline file for the busiest stream. Throws InputError if there is none, and Error
/// if the capture bears out no layout for it.
std::string as_pipeline(const Survey& survey, const std::filesystem::path& capture);

}  // namespace headrace::inspect
