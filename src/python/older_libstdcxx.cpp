// Outside a wheel, the Python modules share the process's libstdc++, which may be an older one that
// PyTorch has already loaded. This file defines the few functions that code from newer compilers
// needs and GCC 12's library lacks. It is linked privately into the modules, and never into the
// libraries.
#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

#if _GLIBCXX_RELEASE >= 13
// <iostream> refers to this symbol to require a library that initialises the standard streams
// itself. Older libraries do not, so kStreams initialises them.
void streams_are_started() __asm__("_ZSt21ios_base_library_initv");
void streams_are_started() {}
static const std::ios_base::Init kStreams;  // NOLINT(bugprone-throwing-static-initialization)

template void std::string::_M_replace_cold(char*, std::size_t, const char*, std::size_t,
                                           std::size_t);
#endif

#if _GLIBCXX_RELEASE >= 14
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
#endif
