#include "transport/wire/protocol.hpp"

#include <algorithm>
#include <cctype>
#include <type_traits>
#include <utility>

#include "core/fail.hpp"
#include "core/ledger.hpp"
#include "core/names.hpp"
#include "core/spare_fields.hpp"

namespace headrace::protocol {
namespace {

// Lists each type's fields in wire order, for both the Writer and the Reader. Later versions may
// append fields to a message, so bytes that are left over are not an error.
template <typename Archive, typename T>
void fields(Archive& wire, T& value) {
  using Type = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Type, ByteRange>) {
    wire(value.offset, value.size);
  } else if constexpr (std::is_same_v<Type, ArrayType>) {
    wire(value.dtype, value.shape);
  } else if constexpr (std::is_same_v<Type, Part>) {
    wire(value.offset, value.type);
  } else if constexpr (std::is_same_v<Type, FrameInfo>) {
    wire(value.id, value.restarts, value.received, value.size, value.parts, value.missing,
         value.fields);
  } else if constexpr (std::is_same_v<Type, StageInfo>) {
    wire(value.type, value.parameters);
  } else if constexpr (std::is_same_v<Type, StreamInfo>) {
    wire(value.dtype, value.shape, value.stages, value.test_pattern, value.varies, value.fields);
  } else if constexpr (std::is_same_v<Type, Place>) {
    wire(value.index, value.count, value.run);
  } else if constexpr (std::is_same_v<Type, Versions>) {
    wire(value.oldest, value.newest);
  } else if constexpr (std::is_same_v<Type, PoolKey>) {
    wire(value.memory, value.address, value.size, value.remote_key, value.gpu, value.gpu_handle);
  } else if constexpr (std::is_same_v<Type, Challenge>) {
    wire(value.versions, value.nonce, value.ucx_version, value.user);
    wire.appended(value.segment_bytes, value.queues);
  } else if constexpr (std::is_same_v<Type, Hello>) {
    wire(value.versions, value.proof, value.probe);
    wire.appended(value.segment_bytes);
  } else if constexpr (std::is_same_v<Type, Pass>) {
    wire(value.version, value.port, value.secret, value.rails);
  } else if constexpr (std::is_same_v<Type, Refusal>) {
    wire(value.reason, value.retry);
    wire.appended(value.failed);
  } else if constexpr (std::is_same_v<Type, Invitation>) {
    wire(value.versions, value.secret, value.worker, value.v6, value.loopback, value.user);
    wire.appended(value.queues);
  } else if constexpr (std::is_same_v<Type, Join>) {
    wire(value.version, value.secret, value.worker, value.liveness, value.group, value.sharing,
         value.place, value.capabilities, value.memory);
    wire.appended(value.capabilities.ports, value.reads_failures, value.data_connections,
                  value.reads_updates, value.reads_events);
  } else if constexpr (std::is_same_v<Type, Welcome>) {
    wire(value.relay, value.restarts, value.stream, value.liveness, value.pool, value.capabilities,
         value.require);
    wire.appended(value.stream.sparse, value.stream.marks_invalid, value.capabilities.ports,
                  value.shard_rule.divisor, value.shard_rule.rotates, value.low_latency,
                  value.limits_batches, value.reply_room, value.replies_to_device, value.announced,
                  value.origin);
  } else if constexpr (std::is_same_v<Type, Grant>) {
    wire(value.frames, value.bytes, value.flexible, value.of_any_size, value.own_buffers,
         value.require, value.why_copy);
    wire.appended(value.keeps_batches, value.copies_itself, value.largest_batch);
  } else if constexpr (std::is_same_v<Type, Goodbye>) {
    wire.appended(value.handed_out);
  } else if constexpr (std::is_same_v<Type, Full>) {
    wire(value.sequence, value.held_batches);
  } else if constexpr (std::is_same_v<Type, DataPort>) {
    wire(value.host, value.port);
  } else if constexpr (std::is_same_v<Type, DataPorts>) {
    wire(value.ports, value.secret, value.answer, value.smallest_transfer);
  } else if constexpr (std::is_same_v<Type, UnusedPorts>) {
    wire(value.indices, value.why);
  } else if constexpr (std::is_same_v<Type, Terms>) {
    wire(value.frames, value.bytes, value.why_copy);
  } else if constexpr (std::is_same_v<Type, Path>) {
    wire(value.transport, value.movement, value.why_copy, value.detail, value.protocol, value.rails,
         value.diagnosis);
  } else if constexpr (std::is_same_v<Type, Notice> || std::is_same_v<Type, NoticeView>) {
    wire(value.sequence, value.where, value.offset, value.lost_before_first, value.lost_before_last,
         value.frames, value.first_transfer, value.transfers);
    // A notice ends after the last addition that it needs, so a plain one is as version 1 has it.
    if (std::is_const_v<T> && value.update.empty()) {
      if (value.meta.empty() && !value.awaits_reply) return wire.appended(value.source);
      return wire.appended(value.source, value.meta, value.awaits_reply);
    }
    wire.appended(value.source, value.meta, value.awaits_reply, value.update);
  } else if constexpr (std::is_same_v<Type, StreamUpdate>) {
    wire(value.fields, value.marks_invalid, value.origin);
  } else if constexpr (std::is_same_v<Type, Reply>) {
    wire(value.number, value.sequence, value.frame, value.meta, value.bytes);
  } else if constexpr (std::is_same_v<Type, ReplyTaken>) {
    wire(value.number);
  } else if constexpr (std::is_same_v<Type, Event>) {
    wire(value.sequence, value.lost_before, value.missed, value.json);
  } else if constexpr (std::is_same_v<Type, EventsTaken>) {
    wire(value.weight);
  } else if constexpr (std::is_same_v<Type, Begin>) {
    wire(value.lost);
  } else if constexpr (std::is_same_v<Type, CopyOffer>) {
    wire(value.pool);
  } else if constexpr (std::is_same_v<Type, CopyAnswer>) {
    wire(value.why_not);
  } else if constexpr (std::is_same_v<Type, Release>) {
    wire(value.sequences, value.fate);
  } else if constexpr (std::is_same_v<Type, Ask> || std::is_same_v<Type, Copied>) {
    wire(value.sequence);
  } else if constexpr (std::is_same_v<Type, Restart>) {
    wire(value.restarts);
  } else if constexpr (std::is_same_v<Type, End>) {
    wire(value.batches, value.lost);
    wire.appended(value.failure);
  } else if constexpr (std::is_same_v<Type, Standby>) {
    wire(value.holder);
  } else if constexpr (std::is_same_v<Type, Capabilities>) {
    wire(value.ucx_version, value.variables, value.resources, value.rdma_ports, value.cuda,
         value.gpu_direct, value.rails, value.devices, value.user);
  } else if constexpr (std::is_same_v<Type, PortFacts>) {
    wire(value.name, value.mbit_per_s, value.subnets);
  } else if constexpr (std::is_same_v<Type, Variable>) {
    wire(value.name, value.value, value.file);
  } else if constexpr (std::is_same_v<Type, Rail>) {
    wire(value.transport, value.device, value.percent);
  } else if constexpr (std::is_same_v<Type, PathDiagnosis>) {
    wire(value.id, value.cause, value.fix);
  } else if constexpr (std::is_same_v<Type, Trial>) {
    wire(value.bytes, value.address, value.remote_key);
  } else if constexpr (std::is_same_v<Type, Outcome>) {
    wire(value.path, value.bytes, value.nanoseconds);
  } else {
    static_assert(std::is_empty_v<Type>);
  }
}

constexpr MemoryKind last_of(MemoryKind) { return MemoryKind::device; }
constexpr Sharing last_of(Sharing) { return Sharing::latest_only; }
constexpr Require last_of(Require) { return Require::zero_copy; }
constexpr Fate last_of(Fate) { return Fate::skipped; }
constexpr Movement last_of(Movement) { return Movement::emulated; }
constexpr Where last_of(Where) { return Where::anywhere; }

class Writer {
 public:
  explicit Writer(std::uint32_t version) : version_(version) {}

  template <typename... T>
  void operator()(const T&... values) {
    (put(values), ...);
  }
  template <typename... T>
  void appended(const T&... values) {
    if ((is_set(values) || ...)) (put(values), ...);
  }
  std::vector<std::byte> take() {
    bytes_.resize(size_);
    return std::move(bytes_);
  }

 private:
  template <typename T>
  static bool is_set(const T& value) {
    if constexpr (std::ranges::range<T>) {
      return !value.empty();
    } else {
      return value != T{};
    }
  }

  void put_bytes(const void* data, std::size_t size) {
    if (size_ + size > bytes_.size()) bytes_.resize(2 * bytes_.size() + size);
    std::memcpy(bytes_.data() + std::exchange(size_, size_ + size), data, size);
  }

  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      put_bytes(&value, sizeof value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      put(static_cast<std::uint32_t>(value.size()));
      put_bytes(value.data(), value.size());
    } else if constexpr (std::is_same_v<T, Time>) {
      put(value.time_since_epoch().count());
    } else if constexpr (std::is_same_v<T, DType>) {
      put(name_of(value == DType::boolean && version_ < kVersionWithReplies ? DType::uint8
                                                                            : value));
    } else if constexpr (std::is_enum_v<T>) {
      put(static_cast<std::uint8_t>(value));
    } else if constexpr (std::ranges::range<T>) {
      put(static_cast<std::uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    } else {
      fields(*this, value);
    }
  }

  std::uint32_t version_;
  std::vector<std::byte> bytes_ = std::vector<std::byte>(256);
  std::size_t size_ = 0;
};

class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (get(values), ...);
  }

  /// Reads optional fields at the end of a message. The Writer leaves them out if all are zero, and
  /// older peers never send them.
  template <typename... T>
  void appended(T&... values) {
    ((rest_.empty() ? void() : get(values)), ...);
  }

  template <typename T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  const std::byte* take(std::size_t size) {
    if (rest_.size() < size) fail("a message ends too soon");
    return std::exchange(rest_, rest_.subspan(size)).data();
  }

  template <typename T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = next<std::uint8_t>() != 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
      std::memcpy(&value, take(sizeof value), sizeof value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      const auto size = next<std::uint32_t>();
      value.assign(reinterpret_cast<const char*>(take(size)), size);
    } else if constexpr (std::is_same_v<T, Time>) {
      value = Time(Duration(next<std::int64_t>()));
    } else if constexpr (std::is_same_v<T, DType>) {
      value = parse_dtype_or_bool(next<std::string>());
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(next<std::uint8_t>());
      if (value > last_of(value)) fail("a message has an unknown value in an enumerated field");
    } else if constexpr (std::ranges::range<T>) {
      auto count = next<std::uint32_t>();
      if (count == 0) return;
      if constexpr (std::is_same_v<T, decltype(FrameInfo::fields)>) value = spare_fields();
      // The message's size bounds this, so that a false count cannot cause a large allocation.
      value.reserve(std::min<std::size_t>(count, 4 * rest_.size() / sizeof value.front()));
      for (; count > 0; --count) {
        value.push_back({});
        get(value.back());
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

std::vector<std::byte> encode(const Message& message, std::uint32_t version) {
  Writer writer(version);
  writer(static_cast<std::uint8_t>(message.index()));
  std::visit([&](const auto& content) { writer(content); }, message);
  return writer.take();
}

std::vector<std::byte> encode(const NoticeView& notice, std::uint32_t version) {
  Writer writer(version);
  writer(static_cast<std::uint8_t>(Message(Notice{}).index()), notice);
  return writer.take();
}

Message decode(Bytes bytes) {
  Reader reader(bytes);
  const auto type = reader.next<std::uint8_t>();
  return read_message(type, reader);
}

bool is_reply(Bytes bytes) {
  return !bytes.empty() && std::to_integer<std::size_t>(bytes.front()) == Message(Reply{}).index();
}

std::vector<Transfer> transfers_of(const Reply& reply) {
  std::vector<Transfer> transfers;
  for (std::uint64_t at = reply.bytes.size(); at < reply.frame.size; at += kLargestTransfer) {
    transfers.push_back({reply.number * kMaxTransfersInAReply + transfers.size(),
                         {at, std::min(kLargestTransfer, reply.frame.size - at)}});
  }
  return transfers;
}

std::string printable(const std::string& failure) {
  std::string line = failure.substr(0, kLongestFailure);
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  return line;
}

std::uint32_t agree(Versions relay, Versions consumer) {
  const std::uint32_t version = std::min(relay.newest, consumer.newest);
  if (version < std::max(relay.oldest, consumer.oldest)) {
    fail(
        "the relay speaks protocol versions {} to {} and the consumer {} to {}; upgrade the older "
        "one",
        relay.oldest, relay.newest, consumer.oldest, consumer.newest);
  }
  return version;
}

void check_membership(const std::string& group, Sharing sharing, const Place& place) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (group.empty() || group.size() > 64 || !std::ranges::all_of(group, allowed)) {
    reject("a group's name has 1 to 64 letters, digits, '-', '_' or '.'");
  }
  if (group == kFileGroup)
    reject("the group '{}' is the relay's own --save; choose another", group);
  if (sharing != Sharing::by_id) {
    if (place.count != 1 || place.index != 0) reject("`place` needs Sharing::by_id; set that too");
  } else if (place.index >= place.count || place.count > kMaxConsumers || place.run == 0) {
    reject(
        "there is no shard {} of {} with runs of {}: shards count from 0, there are {} at most, "
        "and a run has at least one id",
        place.index, place.count, place.run, kMaxConsumers);
  }
}

std::optional<std::uint64_t> checked_bytes(DType dtype, const std::vector<std::uint64_t>& shape) {
  // An array with an axis of length 0 is empty, however long its other axes are.
  Wide bytes = std::ranges::count(shape, 0U) > 0 ? 0 : size_of(dtype);
  for (const std::uint64_t length : shape)
    bytes = std::min<Wide>(bytes * length, kLargestFrame + 1);
  if (bytes > kLargestFrame || shape.size() > kMaxAxes) return std::nullopt;
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace headrace::protocol
