#include "transport/protocol.hpp"

#include <algorithm>
#include <cctype>
#include <type_traits>
#include <utility>

#include "core/fail.hpp"
#include "core/ledger.hpp"
#include "core/names.hpp"

namespace headrace::protocol {
namespace {

// Each type's fields in wire order, for writing and reading alike. Later versions may append to
// a message, so bytes left over are no error.
template <typename Archive, typename T>
void fields(Archive& wire, T& value) {
  using Type = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Type, ByteRange>) {
    wire(value.offset, value.size);
  } else if constexpr (std::is_same_v<Type, FrameInfo>) {
    wire(value.id, value.restarts, value.received, value.size, value.parts, value.missing);
  } else if constexpr (std::is_same_v<Type, StageInfo>) {
    wire(value.type, value.parameters);
  } else if constexpr (std::is_same_v<Type, Hello>) {
    wire(value.oldest_version, value.newest_version, value.group);
  } else if constexpr (std::is_same_v<Type, Welcome>) {
    wire(value.version, value.relay, value.stream.dtype, value.stream.shape, value.stream.stages,
         value.stream.test_pattern);
  } else if constexpr (std::is_same_v<Type, Refusal>) {
    wire(value.reason);
  } else if constexpr (std::is_same_v<Type, Grant>) {
    wire(value.frames, value.bytes);
  } else if constexpr (std::is_same_v<Type, Path>) {
    wire(value.transport, value.zero_copy, value.detail);
  } else if constexpr (std::is_same_v<Type, Notice>) {
    wire(value.sequence, value.offset, value.lost_before_first, value.lost_before_last,
         value.frames);
  } else if constexpr (std::is_same_v<Type, Release>) {
    wire(value.sequences);
  } else if constexpr (std::is_same_v<Type, End>) {
    wire(value.batches, value.lost);
  } else {
    static_assert(std::is_empty_v<Type>);
  }
}

class Writer {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (put(values), ...);
  }
  std::vector<std::byte> take() { return std::move(bytes_); }

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      bytes_.resize(bytes_.size() + sizeof value);
      std::memcpy(&bytes_[bytes_.size() - sizeof value], &value, sizeof value);
    } else if constexpr (std::is_same_v<T, Time>) {
      put(value.time_since_epoch().count());
    } else if constexpr (std::is_same_v<T, DType>) {
      put(name_of(value));
    } else if constexpr (std::ranges::range<T>) {
      put(static_cast<std::uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    } else {
      fields(*this, value);
    }
  }

  std::vector<std::byte> bytes_;
};

class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (get(values), ...);
  }

  template <typename T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = next<std::uint8_t>() != 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
      if (rest_.size() < sizeof value) fail("a message ends too soon");
      std::memcpy(&value, rest_.data(), sizeof value);
      rest_ = rest_.subspan(sizeof value);
    } else if constexpr (std::is_same_v<T, Time>) {
      value = Time(Duration(next<std::int64_t>()));
    } else if constexpr (std::is_same_v<T, DType>) {
      value = parse_dtype(next<std::string>());
    } else if constexpr (std::ranges::range<T>) {
      // Item by item, so that a false count allocates nothing.
      for (auto count = next<std::uint32_t>(); count > 0; --count) {
        value.push_back(next<typename T::value_type>());
      }
    } else {
      fields(*this, value);
    }
  }

  Bytes rest_;
};

template <std::size_t Type = 0>
Message read_message(std::size_t type, Reader& reader) {
  if constexpr (Type + 1 < std::variant_size_v<Message>) {
    if (type != Type) return read_message<Type + 1>(type, reader);
  }
  Message message(std::in_place_index<Type>);
  reader(std::get<Type>(message));
  return message;
}

}  // namespace

std::vector<std::byte> encode(const Message& message) {
  Writer writer;
  writer(static_cast<std::uint8_t>(message.index()));
  std::visit([&](const auto& content) { writer(content); }, message);
  return writer.take();
}

Message decode(Bytes bytes) {
  Reader reader(bytes);
  const auto type = reader.next<std::uint8_t>();
  return read_message(type, reader);
}

void check_group_name(const std::string& name) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, allowed)) {
    reject("a group's name has 1 to 64 letters, digits, '-', '_' or '.'");
  }
  if (name == kFileGroup) reject("the group '{}' is the relay's own --save; choose another", name);
}

}  // namespace headrace::protocol
