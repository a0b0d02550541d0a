// Prints each frame's id and the sum of each part's bytes.
// Usage: example_consumer HOST:PORT
#include <cstdint>
#include <headrace/subscriber.hpp>
#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  headrace::Subscriber subscriber(argc > 1 ? argv[1] : "127.0.0.1:13341",
                                  {.memory = headrace::MemoryKind::host});
  while (const auto batch = subscriber.next()) {
    for (std::size_t i = 0; i < batch->size(); ++i) {
      const headrace::FrameInfo& frame = batch->frames()[i];
      std::cout << frame.id;
      for (const headrace::Array& part : batch->arrays(i)) {
        const auto* bytes = static_cast<const std::uint8_t*>(part.data);
        std::cout << ' '
                  << std::accumulate(bytes, bytes + part.type.size_bytes(), std::uint64_t{0});
      }
      std::cout << (frame.complete() ? "\n" : " incomplete\n");
    }
  }  // The batch is released when it goes out of scope.
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
