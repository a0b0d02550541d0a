#include "c/arguments.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "c/status.hpp"
#include "core/bytes.hpp"
#include "core/frame_limits.hpp"
#include "core/units.hpp"

namespace headrace::c {
namespace {

static_assert(HEADRACE_BOOL == static_cast<int>(DType::boolean));
static_assert(HEADRACE_REQUIRE_ZERO_COPY == static_cast<int>(Require::zero_copy));
static_assert(HEADRACE_MOST_AXES == kMaxAxes);

constexpr std::array kMemoryKinds{MemoryKind::host, MemoryKind::pinned, MemoryKind::device,
                                  MemoryKind::automatic};
constexpr std::size_t kLargestStructure = 4096;
constexpr std::size_t kMostParts = 64;

void check_structure_size(std::size_t size, std::size_t oldest) {
  if (size < oldest || size > kLargestStructure || size % alignof(std::uint64_t) != 0)
    reject("`size` is {}, which no release's structure has; pass `sizeof` the structure", size);
}

}  // namespace

std::uint32_t constant(std::uint32_t value, std::uint32_t last, std::string_view name) {
  if (value > last) reject("`{}` is {}; use one of its constants, from 0 to {}", name, value, last);
  return value;
}

void read_structure(std::span<std::byte> ours, const void* theirs, std::size_t size,
                    std::size_t oldest) {
  check_structure_size(size, oldest);
  const std::span bytes(static_cast<const std::byte*>(theirs), size);
  const std::size_t known = std::min(size, ours.size());
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte one) { return one != std::byte{}; }))
    reject("an option is set that this library is too old to know; install a later release");
  std::memcpy(ours.data(), theirs, known);
}

void write_structure(std::span<const std::byte> ours, void* theirs, std::size_t size,
                     std::size_t oldest) {
  if (theirs == nullptr) reject("the structure to fill must not be NULL");
  check_structure_size(size, oldest);
  const std::size_t known = std::min(size, ours.size());
  std::memcpy(theirs, ours.data(), known);
  std::memset(static_cast<std::byte*>(theirs) + known, 0, size - known);
}

std::chrono::nanoseconds timeout_of(std::int64_t nanoseconds) {
  if (nanoseconds == HEADRACE_FOREVER) return std::chrono::nanoseconds::max();
  if (nanoseconds < 0)
    reject("a timeout is {} ns; give 0 or more, or HEADRACE_FOREVER", nanoseconds);
  return std::chrono::nanoseconds(nanoseconds);
}

std::vector<std::string> texts_of(const char* const* texts, std::size_t count, std::size_t most,
                                  std::string_view name) {
  if (count > most) reject("`{}` may have {} texts, not {}", name, most, count);
  if (count == 0) return {};
  const std::span all(&required(texts, name), count);
  if (std::ranges::count(all, nullptr) > 0) reject("`{}` must not hold NULL", name);
  return {all.begin(), all.end()};
}

char* allocated_text(const std::string& text) {
  char* const copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

void write_event(const RelayEvent& event, headrace_event* theirs, std::size_t size) {
  write_info<headrace_event>(
      {.kind = HEADRACE_EVENT_START + static_cast<std::uint64_t>(event.kind()),
       .acquisition_id = event.acquisition_id(),
       .missed = event.missed(),
       .relay = event.relay(),
       .json = allocated_text(event.json())},
      theirs, size);
}

std::string token_of(const char* token, const char* file) {
  if (token != nullptr && file != nullptr) reject("give `token` or `token_file`, not both");
  return file != nullptr ? read_token(file) : text_of(token);
}

Log log_of(void (*log)(void*, const char*), void* context) {
  if (log == nullptr) return {};
  return [=](std::string_view line) { log(context, std::string(line).c_str()); };
}

Require require_of(std::uint32_t require) {
  return static_cast<Require>(constant(require, HEADRACE_REQUIRE_ZERO_COPY, "require"));
}

MemoryKind memory_of(std::uint32_t memory, std::uint32_t last) {
  return kMemoryKinds.at(constant(memory, last, "memory"));
}

ArrayType type_of(const headrace_array& array) {
  if (array.axes > kMaxAxes) reject("an array may have {} axes, not {}", kMaxAxes, array.axes);
  return {static_cast<DType>(constant(array.dtype, HEADRACE_BOOL, "dtype")),
          {array.shape, array.shape + array.axes}};
}

std::span<const headrace_array> parts_of(const headrace_array* parts, std::size_t count) {
  if (count > kMostParts)
    reject("a message may have {} parts, not {}; send several", kMostParts, count);
  return {count == 0 ? nullptr : &required(parts, "parts"), count};
}

std::vector<Array> arrays_of(const headrace_array* parts, std::size_t count) {
  std::vector<Array> arrays;
  for (const headrace_array& part : parts_of(parts, count))
    arrays.push_back({part.data, type_of(part), memory_of(part.memory)});
  return arrays;
}

headrace_array view_of(const void* data, DType dtype, std::span<const std::uint64_t> shape,
                       MemoryKind memory) {
  if (shape.size() > kMaxAxes) fail("an array has {} axes, which is too many", shape.size());
  const auto kind = std::ranges::find(kMemoryKinds, memory) - kMemoryKinds.begin();
  headrace_array array{data, static_cast<std::uint32_t>(dtype), static_cast<std::uint32_t>(kind),
                       shape.size()};
  std::ranges::copy(shape, array.shape);
  return array;
}

}  // namespace headrace::c

headrace_status headrace_array_bytes(const headrace_array* array, size_t* bytes) {
  using namespace headrace;
  return c::guard([&] {
    const ArrayType type = c::type_of(c::required(array, "array"));
    Wide size = size_of(type.dtype);
    for (const std::uint64_t length : type.shape)
      size = std::min<Wide>(size * length, kLargestFrame + 1);
    if (size > kLargestFrame) reject("an array may have {} at most", format_size(kLargestFrame));
    c::required(bytes, "bytes") = static_cast<std::size_t>(size);
  });
}
