// Checks the C API's arguments, and converts them and its results.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "headrace/delivery.hpp"
#include "headrace/headrace.h"
#include "headrace/subscriber.hpp"
#include "headrace/types.hpp"

namespace headrace::c {

template <typename T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) reject("`{}` must not be NULL", name);
  return *pointer;
}

/// The place for a handle or a text, which is NULL until the call succeeds.
template <typename T>
T*& result(T** place, std::string_view name) {
  return required(place, name) = nullptr;
}

inline void check_index(std::size_t index, std::size_t count, std::string_view what) {
  if (index >= count) reject("there is no {} {} among {}", what, index, count);
}

/// Refuses a value past the last of its constants.
std::uint32_t constant(std::uint32_t value, std::uint32_t last, std::string_view name);

/// These copy a structure from or to a caller whose header may be of another release. Its size
/// must be at least `oldest`, the size that the structure had in its first release.
void read_structure(std::span<std::byte> ours, const void* theirs, std::size_t size,
                    std::size_t oldest);
void write_structure(std::span<const std::byte> ours, void* theirs, std::size_t size,
                     std::size_t oldest);

/// When a structure grows, its callers below must pass its former size as `oldest`.
template <typename Options>
Options read_options(const Options* theirs, std::size_t size,
                     std::size_t oldest = sizeof(Options)) {
  // Padding at the end could not be told from a later release's first option.
  static_assert(std::has_unique_object_representations_v<Options>);
  Options ours{};
  if (theirs != nullptr)
    read_structure(std::as_writable_bytes(std::span(&ours, 1)), theirs, size, oldest);
  return ours;
}

template <typename Info>
void write_info(const Info& ours, Info* theirs, std::size_t size,
                std::size_t oldest = sizeof(Info)) {
  static_assert(std::has_unique_object_representations_v<Info>);
  write_structure(std::as_bytes(std::span(&ours, 1)), theirs, size, oldest);
}

std::chrono::nanoseconds timeout_of(std::int64_t nanoseconds);
inline std::string text_of(const char* text) { return text == nullptr ? "" : text; }
std::vector<std::string> texts_of(const char* const* texts, std::size_t count, std::size_t most,
                                  std::string_view name);
/// Returns a copy for the caller to `free`.
char* allocated_text(const std::string& text);

/// Check the structure first, by writing an empty one, or its text would leak.
void write_event(const RelayEvent& event, headrace_event* theirs, std::size_t size);

std::string token_of(const char* token, const char* file);
Log log_of(void (*log)(void*, const char*), void* context);
Require require_of(std::uint32_t require);
/// `last` says whether HEADRACE_MEMORY_AUTO is allowed.
MemoryKind memory_of(std::uint32_t memory, std::uint32_t last = HEADRACE_MEMORY_DEVICE);

ArrayType type_of(const headrace_array& array);
std::span<const headrace_array> parts_of(const headrace_array* parts, std::size_t count);
std::vector<Array> arrays_of(const headrace_array* parts, std::size_t count);
headrace_array view_of(const void* data, DType dtype, std::span<const std::uint64_t> shape,
                       MemoryKind memory);

}  // namespace headrace::c
