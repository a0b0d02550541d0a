// Stands in for gpu_cuda.cpp in a build without CUDA. As `open` always throws, the rest is
// never reached.
#include "core/fail.hpp"
#include "memory/gpu.hpp"

namespace headrace::gpu {
namespace {

[[noreturn]] void absent() {
  reject("no GPU can be used: this build has no CUDA (configure with -DHEADRACE_CUDA=ON)");
}

}  // namespace

Gpu open(int) { absent(); }
void use(int) { absent(); }
int current() noexcept { return 0; }
void wait_for_all_work(int) noexcept {}
std::shared_ptr<std::byte> allocate(std::size_t) { absent(); }
std::shared_ptr<std::byte> pin(const std::shared_ptr<std::byte>&, std::size_t) { absent(); }
void copy(std::byte*, const std::byte*, std::size_t) { absent(); }
void copy_on(CUstream_st*, std::byte*, const std::byte*, std::size_t) { absent(); }
void scatter_on(CUstream_st*, std::byte*, std::size_t, const std::byte*, std::size_t, std::size_t) {
  absent();
}
bool exports_dma_buf() { return false; }
std::string identity() { absent(); }
std::optional<int> find(const std::string&) { return std::nullopt; }
std::string export_handle(std::byte*) { absent(); }
std::shared_ptr<std::byte> import_handle(const std::string&) { absent(); }
Event::Event() { absent(); }
void Event::record(CUstream_st*) { absent(); }
void Event::record_all_work() { absent(); }
bool Event::done() const { absent(); }
void Event::wait() const noexcept {}
std::optional<Event> try_record_all_work(int) noexcept { return std::nullopt; }
std::shared_ptr<CUstream_st> make_stream() { absent(); }

}  // namespace headrace::gpu
