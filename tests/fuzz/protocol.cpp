#include "transport/wire/protocol.hpp"

#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  const protocol::Message message = protocol::decode(input);
  const std::vector<std::byte> bytes = protocol::encode(message);
  expect(protocol::encode(protocol::decode(bytes)) == bytes);
  if (const auto* join = std::get_if<protocol::Join>(&message))
    protocol::check_membership(join->group, join->sharing, join->place);
  if (const auto* welcome = std::get_if<protocol::Welcome>(&message)) {
    const ArrayType type{welcome->stream.dtype, welcome->stream.shape};
    const auto size = protocol::checked_bytes(type.dtype, type.shape);
    expect(!size || *size == type.size_bytes());
  }
}
