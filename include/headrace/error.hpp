#pragma once

#include <stdexcept>

#include "headrace/export.h"

namespace headrace {

/// A failure at run time. The message names the cause and, if one is known, the fix.
class HEADRACE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option, a pipeline file or an input file is wrong, or cannot be honoured on this machine.
class HEADRACE_API InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace headrace
