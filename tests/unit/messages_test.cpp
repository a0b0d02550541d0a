// Tests messages that differ in size and shape, and buffers that the user supplies at either end.
#include <deque>

#include "delivery_rig.hpp"
#include "memory/buffer.hpp"
#include "stream_gate.hpp"

namespace headrace::test {
namespace {

class Messages : public Delivery {
 protected:
  static Buffer marked(std::size_t bytes, std::uint64_t id) {
    Buffer buffer = Buffer::untouched(memory(), bytes);
    mark(buffer.data(), bytes, id, memory());
    return buffer;
  }
  static Array view(const Buffer& buffer) {
    return {buffer.data(), {DType::uint8, {buffer.size()}}, memory()};
  }
};
INSTANTIATE_TEST_SUITE_P(Routes, Messages, every_route(), testing::PrintToStringParamName());

std::vector<ArrayType> random_parts(Random& random) {
  std::vector<ArrayType> parts(random.between(0, 3));
  for (ArrayType& part : parts) {
    part.dtype = static_cast<DType>(random.between(0, 12));
    part.shape.resize(random.between(0, 3));
    for (std::uint64_t& length : part.shape) length = random.between(0, 40);
  }
  return parts;
}

TEST_P(Messages, AnyPartsOfAnyTypeAndShapeArriveAsTheyLeft) {
  open({.pool_bytes = 16 * kMiB});
  Subscriber subscriber = subscribe({.capacity = 16});
  EXPECT_TRUE(subscriber.stream().value_or(StreamInfo{}).varies);
  std::jthread producer([&] {
    Random random(3);
    for (int i = 0; i < 300; ++i) publish_message(random_parts(random));
  });
  Random random(3);
  std::deque<Batch> held;
  for (int i = 0; i < 300; ++i) {
    held.push_back(next(subscriber));
    std::vector<ArrayType> types;
    for (const Array& array : held.back().arrays()) {
      types.push_back(array.type);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(array.data) % 256, 0);
    }
    ASSERT_EQ(types, random_parts(random));
    ASSERT_TRUE(is_intact(held.front()));
    if (held.size() == 2) held.pop_front();
  }
  held.clear();
  producer.join();
  finish();
  EXPECT_EQ(counts().delivered, 300);
  EXPECT_EQ(subscriber.report().in_place, GetParam().in_place);
}

TEST_P(Messages, AHeldMessageDoesNotMisalignTheNext) {
  open({});
  Subscriber subscriber = subscribe();
  publish_bytes(1);
  const Batch held = next(subscriber);
  const Slot slot = publisher().borrow({{DType::float64, {100}}});
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(slot.data()) % 256, 0);
}

TEST_P(Messages, AGibibyteArrivesWithDefaultOptions) {
  open({});
  Subscriber subscriber = subscribe({.capacity = 2});
  const Buffer buffer = marked(kGiB, 0);
  const Sending sent = publisher().send({view(buffer)});
  EXPECT_EQ(next(subscriber).size_bytes(), kGiB);
  sent.wait();
  expect_error<InputError>([&] { return publisher().borrow({{DType::uint8, {kGiB + 1}}}); },
                           "1 GiB");
}

TEST_P(Messages, OneAboveItsShareOfThePoolComesByCopyAndTheReportSaysSo) {
  open({});
  Subscriber subscriber = subscribe({.capacity = 2});
  publish_bytes(10);
  const Batch small = next(subscriber);
  publish_bytes(20 * kMiB);
  EXPECT_EQ(next(subscriber).size_bytes(), 20 * kMiB);
  if (GetParam().in_place) {
    EXPECT_TRUE(is_logged("raise the publisher's pool_bytes"));
  }
  EXPECT_FALSE(subscriber.report().in_place);
}

TEST_P(Messages, PartsLeaveFromTheProducersOwnBuffers) {
  open({});
  Subscriber first = subscribe({.group = "first"});
  Subscriber second = subscribe({.group = "second", .capacity = 1});
  const Buffer indices = marked(1001, 0);
  const Buffer values = marked(300'000, 1);
  const Region region = publisher().register_memory(values.data(), values.size(), memory());
  const Sending sent =
      publisher().send({view(indices), view(values), {nullptr, {DType::int8, {0}}}});
  const Sending waiting = publisher().send({view(values)});
  sent.wait();
  mark(indices.data(), indices.size(), 99, memory());
  EXPECT_EQ(waiting.id(), 1);
  EXPECT_FALSE(waiting.wait(50ms));  // `second` has no room.
  for (Subscriber* subscriber : {&first, &second}) {
    EXPECT_EQ(next(*subscriber).arrays().size(), 3);
    EXPECT_EQ(next(*subscriber).size_bytes(), values.size());
  }
  waiting.wait();
  finish();
}

TEST_P(Messages, UserBuffersComeBackWhenThePublisherGivesUp) {
  open({.close_timeout = 1ms});
  const Subscriber stuck = subscribe({.capacity = 1});
  const Buffer buffer = marked(100, 0);
  publisher().send({view(buffer)});
  const Sending sent = publisher().send({view(buffer)});
  finish();
  EXPECT_TRUE(sent.wait(0s));
  EXPECT_EQ(counts().no_credit, 1);
}

TEST_P(Messages, UserBuffersLeaveOnlyAfterTheirStreamsWork) {
  if (memory() == MemoryKind::host) GTEST_SKIP() << "it is for the GPU's routes";
  open({});
  Subscriber subscriber = subscribe();
  const Buffer buffer = marked(5000, 99);
  StreamGate gate;
  const Sending sent = publisher().send_after({view(buffer)}, gate.stream());
  EXPECT_FALSE(subscriber.next(100ms));
  mark(buffer.data(), buffer.size(), 0, memory());
  gate.open();
  EXPECT_EQ(next(subscriber).size_bytes(), 5000);
  sent.wait();
}

/// Returns a frame's bytes from any kind of memory.
std::vector<std::byte> bytes_at(const std::byte* data, std::size_t size, MemoryKind memory) {
  std::vector<std::byte> bytes(size);
  copy(bytes.data(), data, size, memory);
  return bytes;
}

std::vector<std::byte> marks_without(ByteRange missing, std::uint64_t id, std::size_t size) {
  std::vector<std::byte> bytes = marks_of(id, size);
  std::ranges::fill(std::span(bytes).subspan(missing.offset, missing.size), std::byte{});
  return bytes;
}

TEST_P(Messages, ResultsKeepTheIdentityOfTheirFrames) {
  Publisher source = std::move(open());
  Subscriber upstream(source.address(), on_route({}));
  ASSERT_TRUE(source.wait_for_consumers(1, kDeadline));
  Slot raw = source.borrow_frames(3);
  for (std::size_t i = 0; i < 3; ++i) mark(raw.frame(i), kFrameBytes, i, memory());
  raw.set_meta(R"({"step":3})");
  raw.set_identity(Identity()
                       .set_ids({7, 8, 11})
                       .set_times({Time(1s), Time(2s), Time(3s)})
                       .set_field("bunch", {4, 5, 6})
                       .set_gaps({0, 0, 2})
                       .set_missing_ranges({{}, {{101, 398}}, {}}));
  EXPECT_EQ(source.publish(std::move(raw)), 7);
  Batch batch = test::present(upstream.next(kDeadline));
  EXPECT_EQ(bytes_at(batch.frame(1), kFrameBytes, memory()),
            marks_without({100, 400}, 1, kFrameBytes));
  const Identity identity(batch);
  batch.release();

  const ArrayType type{DType::uint32, frame_type().shape};
  const std::size_t bytes = type.size_bytes();
  open({.frame = type});
  Subscriber downstream = subscribe();
  Slot slot = publisher().borrow_frames(3);
  for (std::size_t i = 0; i < 3; ++i) mark(slot.frame(i), bytes, i, memory());
  expect_error<InputError>([&] { slot.set_identity(identity.select({{1}})); }, "3 frames");
  slot.set_identity(identity);
  EXPECT_EQ(publisher().publish(std::move(slot)), 7);
  batch = test::present(downstream.next(kDeadline));
  EXPECT_THAT(batch.frames(),
              testing::ElementsAre(FrameInfo{7, 0, Time(1s), bytes, {}, {}, {4}},
                                   FrameInfo{8, 0, Time(2s), bytes, {}, {{200, 800}}, {5}},
                                   FrameInfo{11, 0, Time(3s), bytes, {}, {}, {6}}));
  EXPECT_THAT(batch.stream().fields, testing::ElementsAre("bunch"));
  EXPECT_EQ(batch.meta(2), R"({"step":3})");
  EXPECT_EQ(bytes_at(batch.frame(1), bytes, memory()), marks_without({200, 800}, 1, bytes));
  EXPECT_EQ(bytes_at(batch.frame(2), bytes, memory()), marks_of(2, bytes));

  const Buffer own = marked(bytes, 9);
  Slot empty = publisher().empty_slot();
  empty.set_identity(identity.select({{1}}));
  empty.set_meta("");
  const Sending sent = publisher().send_with(std::move(empty), {{own.data(), type, memory()}});
  batch = test::present(downstream.next(kDeadline));
  EXPECT_THAT(batch.frames(),
              testing::ElementsAre(FrameInfo{8, 1, Time(2s), bytes, {}, {{200, 800}}, {5}}));
  EXPECT_EQ(batch.meta(), "");
  EXPECT_EQ(bytes_at(batch.data(), bytes, memory()), marks_without({200, 800}, 9, bytes));
  EXPECT_TRUE(is_marked(view(own), 9));
  EXPECT_EQ(downstream.report().gaps, 2);
}

TEST_P(Messages, MissingRangesAreBlankedOnlyOnceTheKernelsAreDone) {
  if (memory() == MemoryKind::host) GTEST_SKIP() << "host memory has no streams";
  open({});
  Subscriber subscriber = subscribe();
  constexpr std::size_t kBytes = 900'000;
  constexpr ByteRange kLost{10, 800'000};
  Slot slot = publisher().borrow({{DType::uint8, {kBytes}}});
  std::byte* const data = slot.data();
  slot.set_identity(Identity().set_missing_ranges({{kLost}}));
  StreamGate gate;
  publisher().publish_after(std::move(slot), gate.stream());
  EXPECT_FALSE(subscriber.next(100ms));
  mark(data, kBytes, 0, memory());
  gate.open();
  const Batch batch = test::present(subscriber.next(kDeadline));
  EXPECT_EQ(bytes_at(batch.data(), kBytes, memory()), marks_without(kLost, 0, kBytes));
}

TEST_P(Messages, TheReceiverSuppliesTheBufferOrDeclines) {
  open({});
  const Buffer arena(memory(), 64 * kKiB);
  std::vector<std::size_t> offered;
  std::atomic<int> in_use{0};
  const auto allocate = [&](const Offer& offer) -> std::shared_ptr<void> {
    offered.push_back(offer.size_bytes);
    if (offer.size_bytes > arena.size()) return nullptr;
    ++in_use;
    return {arena.data(), [&](void*) { --in_use; }};
  };
  Subscriber subscriber =
      subscribe({.capacity = 1, .allocate = allocate, .regions = {{arena.data(), arena.size()}}});
  for (const std::uint64_t bytes : {100, 9'000'000, 5000}) publish_bytes(bytes);
  for (const std::uint64_t id : {0, 2}) {
    const Batch batch = next(subscriber);
    EXPECT_EQ(batch.frames().front().id, id);
    EXPECT_EQ(batch.data(), arena.data());
    EXPECT_EQ(in_use, 1);
  }
  finish();
  EXPECT_FALSE(subscriber.next());
  EXPECT_THAT(offered, testing::ElementsAre(100, 9'000'000, 5000));
  EXPECT_EQ(in_use, 0);
  EXPECT_EQ(counts().declined, 1);
  EXPECT_EQ(subscriber.report().declined, 1);
  EXPECT_EQ(subscriber.report().gaps, 0);
}

TEST_P(Messages, TheReceiverChoosesByWhatItIsOffered) {
  open({});
  const auto odd_length = [](const Offer& offer) {
    return offer.frames.front().parts.at(0).type.shape.at(0) % 2 == 1;
  };
  Subscriber subscriber = subscribe({.capacity = 1, .accept = odd_length});
  auto ids = drain(subscriber);
  for (std::uint64_t bytes = 0; bytes < 5; ++bytes) publish_bytes(bytes);
  finish();
  EXPECT_THAT(ids.get(), testing::ElementsAre(1, 3));
  EXPECT_EQ(counts().declined, 3);
}

TEST_P(Messages, ASlowChooserIsNotTakenForFrozen) {
  if (std::string(GetParam().name) != "rendezvous") GTEST_SKIP() << "one route will do";
  open({});
  const auto slowly = [](const Offer&) {
    std::this_thread::sleep_for(50ms);
    return true;
  };
  Subscriber subscriber = subscribe({.accept = slowly});
  auto ids = drain(subscriber);
  for (int i = 0; i < 80; ++i) publish_bytes(8);
  finish();
  EXPECT_EQ(ids.get().size(), 80);
  EXPECT_EQ(counts().delivered, 80);
}

TEST_P(Messages, ACapacityInFramesHoldsWhateverTheirSize) {
  open({.pool_bytes = 16 * kMiB});
  Subscriber subscriber = subscribe({.capacity = 8});
  std::vector<Batch> gathered;
  for (int i = 0; i < 8; ++i) {
    publish_bytes(kMiB);
    gathered.push_back(next(subscriber));
  }
  EXPECT_TRUE(std::ranges::all_of(gathered, is_intact));
}

TEST_P(Messages, UserBuffersNeverWaitForALatestOnlyConsumer) {
  open({});
  std::promise<void> thaw;
  std::atomic<bool> frozen{false};
  const auto freeze = [&](const Offer&) {
    frozen = true;
    thaw.get_future().wait();
    return true;
  };
  Subscriber viewer = subscribe({.sharing = Sharing::latest_only, .accept = freeze});
  auto shown = std::async(std::launch::async, [&] { return next(viewer).size_bytes(); });
  const Buffer buffer = marked(5000, 0);
  for (std::uint64_t id = 0; id < 5000 && !frozen; ++id, std::this_thread::sleep_for(1ms)) {
    mark(buffer.data(), buffer.size(), id, memory());
    publisher().send({view(buffer)});
  }
  mark(buffer.data(), buffer.size(), 9999, memory());
  thaw.set_value();
  EXPECT_EQ(shown.get(), 5000);
  EXPECT_EQ(viewer.report().reconnects, 0);
}

TEST_P(Messages, CapacityIsBoundedInBytes) {
  open({});
  Subscriber subscriber = subscribe({.capacity_bytes = 10'000});
  for (const std::uint64_t bytes : {4000, 4000, 4000, 10'001, 10'000}) publish_bytes(bytes);
  Batch first = next(subscriber);
  Batch second = next(subscriber);
  EXPECT_FALSE(subscriber.next(100ms));
  first.release();
  next(subscriber);
  second.release();
  EXPECT_EQ(next(subscriber).frames().front().id, 4);
  finish();
  EXPECT_EQ(counts().declined, 1);
  EXPECT_TRUE(is_logged("raise its capacity_bytes"));
}

TEST_P(Messages, AFragmentedReceiveBufferStillTakesAMessage) {
  open({});
  Subscriber subscriber = subscribe({.capacity_bytes = 3072});
  for (const std::uint64_t bytes : {1024, 1024, 1024, 2048}) publish_bytes(bytes);
  Batch first = next(subscriber);
  const Batch middle = next(subscriber);
  next(subscriber);
  first.release();
  EXPECT_EQ(next(subscriber).size_bytes(), 2048);
}

TEST(Publishing, WhatCannotWorkIsRefusedWithAFix) {
  const ArrayType byte{DType::uint8, {1}};
  const auto open = [](const PublisherOptions& options) {
    return Publisher("127.0.0.1:0", options);
  };
  expect_error<InputError>([&] { return open({.pool_bytes = 0}); }, "pool_bytes");
  expect_error<InputError>([&] { return open({.frame = {{DType::int8, {0}}}}); }, "leave it unset");
  Publisher varying = open({.pool_bytes = kMiB});
  Publisher fixed = open({.frame = byte, .pool_bytes = kMiB});
  expect_error<InputError>([&] { return varying.borrow_frames(); }, "use `borrow`");
  expect_error<InputError>([&] { return varying.borrow({65, byte}); }, "64 parts");
  expect_error<InputError>([&] { return varying.borrow({{DType::int64, {1UL << 62U, 8}}}); },
                           "1 GiB");
  expect_error<InputError>([&] { return varying.borrow({{DType::int64, {kMiB}}}); }, "pool_bytes");
  expect_error<InputError>([&] { return varying.send({{nullptr, byte}}); }, "null");
  expect_error<InputError>([&] { return fixed.borrow({byte, byte}); }, "one [1] uint8");
  expect_error<InputError>([&] { return fixed.borrow_frames(SIZE_MAX); }, "pool_bytes");
  expect_error<InputError>([&] { return varying.publish(fixed.borrow_frames()); }, "another");
  expect_error<InputError>([&] { return Publisher(fixed.address()); }, "in use");
  expect_error<InputError>([&] { return Subscriber({fixed.address(), fixed.address()}); }, "twice");
  EXPECT_EQ(fixed.report().pool_in_use, 0);
}

}  // namespace
}  // namespace headrace::test
