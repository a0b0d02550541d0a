// Waits for a consumer, and then publishes sparse vectors of growing length.
// Usage: example_producer HOST:PORT
#include <cstdint>
#include <headrace/publisher.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  using headrace::DType;
  headrace::Publisher publisher(argc > 1 ? argv[1] : "127.0.0.1:13341");
  std::cerr << "listening on " << publisher.address() << '\n';
  publisher.wait_for_consumers(1);
  for (std::uint32_t length = 0; length < 10; ++length) {
    headrace::Slot slot = publisher.borrow({{DType::uint32, {length}}, {DType::uint8, {length}}});
    auto* indices = reinterpret_cast<std::uint32_t*>(slot.part(0));
    auto* values = reinterpret_cast<std::uint8_t*>(slot.part(1));
    for (std::uint32_t i = 0; i < length; ++i) {
      indices[i] = 10 * i;
      values[i] = 1;
    }
    publisher.publish(std::move(slot));
  }
  publisher.close();  // Waits until the consumer has released every message.
  std::cout << publisher.report().groups.at("default").delivered << " delivered\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
