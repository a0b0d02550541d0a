// Recognises a SPEAD stream whose frames span many heaps, for `headrace inspect`.
#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::spead {

/// Looks for an immediate item that counts time, and others that give each heap of one time its own
/// place, such as an antenna and a first channel. Every packet must have a SPEAD header.
/// `one_heap` is the guess for one heap's data, which has `data_bytes`.
std::optional<Guess> guess_heap_grid(const Samples& packets, const Guess& one_heap,
                                     std::size_t data_bytes);

}  // namespace headrace::spead
