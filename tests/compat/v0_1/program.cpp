// A program as a user of release 0.1 wrote it, which uses every declaration of that release's
// headers. `compat_v0_1 SCENARIO` runs in a copy of this folder, and fails at the first surprise.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <headrace/delivery.hpp>
#include <headrace/error.hpp>
#include <headrace/pipeline.hpp>
#include <headrace/publisher.hpp>
#include <headrace/subscriber.hpp>
#include <headrace/types.hpp>
#include <iostream>
#include <numeric>
#include <source_location>
#include <type_traits>
#include <utility>

using namespace headrace;
using namespace std::chrono_literals;

namespace {

constexpr auto kDeadline = 60s;
constexpr std::size_t kPoolBytes = std::size_t{16} << 20U;
constexpr std::string_view kAnyPort = "127.0.0.1:0";
using Lengths = std::vector<std::uint64_t>;

static_assert(std::is_base_of_v<std::runtime_error, Error> && std::is_base_of_v<Error, InputError>);
static_assert(std::is_class_v<Batch::State> && std::is_class_v<Slot::State> &&
              std::is_class_v<Region::State>);
template <typename... Types>
constexpr bool kMoveSafely = (... && (std::is_nothrow_move_constructible_v<Types> &&
                                      std::is_nothrow_move_assignable_v<Types>));
static_assert(kMoveSafely<Batch, Slot, Sending, Subscriber, Publisher>);
static_assert(std::is_copy_constructible_v<Region>);
static_assert(noexcept(std::declval<Batch>().release()));
static_assert(noexcept(std::declval<Pipeline>().stop()));
static_assert(HEADRACE_STAGE_ABI >= 1 && HEADRACE_MOST_AXES == 16);
static_assert(HEADRACE_STAGE_CPU == 1 && HEADRACE_STAGE_CUDA == 2 && HEADRACE_STAGE_VETOES == 4 &&
              HEADRACE_STAGE_KEEPS_PLACES == 8 && HEADRACE_STAGE_READS_ONLY == 16);

void insist(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) throw std::logic_error("program.cpp:" + std::to_string(where.line()) + " is untrue");
}

template <typename Value>
Value present(std::optional<Value> value,
              std::source_location where = std::source_location::current()) {
  if (!value) throw std::logic_error("program.cpp:" + std::to_string(where.line()) + " got none");
  return std::move(*value);
}

template <typename Failure>
bool throws(const auto& function) {
  try {
    static_cast<void>(function());
  } catch (const Failure&) {
    return true;
  }
  return false;
}

template <typename Element>
std::vector<Element> counting(std::size_t count, Element first) {
  std::vector<Element> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

template <typename Element>
void put(std::byte* to, const std::vector<Element>& values) {
  std::memcpy(to, values.data(), values.size() * sizeof(Element));
}

template <typename Element>
bool has_values(const void* data, const std::vector<Element>& values) {
  return std::memcmp(data, values.data(), values.size() * sizeof(Element)) == 0;
}

SubscriberOptions on_host() {
  return {.capacity_bytes = 1U << 20U, .memory = MemoryKind::host, .connect_timeout = kDeadline};
}

void use_types() {
  struct Known {
    DType dtype;
    std::string_view name;
    std::size_t size;
  };
  for (const auto& [dtype, name, size] : {Known{DType::uint8, "uint8", 1},
                                          {DType::int8, "int8", 1},
                                          {DType::uint16, "uint16", 2},
                                          {DType::int16, "int16", 2},
                                          {DType::uint32, "uint32", 4},
                                          {DType::int32, "int32", 4},
                                          {DType::uint64, "uint64", 8},
                                          {DType::int64, "int64", 8},
                                          {DType::float16, "float16", 2},
                                          {DType::float32, "float32", 4},
                                          {DType::float64, "float64", 8},
                                          {DType::complex64, "complex64", 8},
                                          {DType::complex128, "complex128", 16},
                                          {DType::bfloat16, "bfloat16", 2}})
    insist(name_of(dtype) == name && size_of(dtype) == size);
  insist(name_of(MemoryKind::automatic) == "auto" && name_of(MemoryKind::host) == "host");
  insist(name_of(MemoryKind::pinned) == "pinned" && name_of(MemoryKind::device) == "device");
  insist(name_of(Movement::copied) == "copied" && name_of(Movement::zero_copy) == "zero-copy");
  insist(name_of(Movement::staged) == "staged" && name_of(Movement::emulated) == "emulated");

  // Users fill these structures by position and by name, so their members' order is held too.
  const ArrayType type{.dtype = DType::int32, .shape = {2, 3}};
  insist(type.size_bytes() == 24 && type == ArrayType{DType::int32, {2, 3}} && type != ArrayType{});
  const ByteRange range{.offset = 4, .size = 8};
  const Part part{.offset = 256, .type = type};
  insist(range == ByteRange{4, 8} && part == Part{256, type});
  const FrameInfo frame{.id = 1,
                        .restarts = 2,
                        .received = std::chrono::sys_time<std::chrono::nanoseconds>(3ns),
                        .size = 4,
                        .parts = {part},
                        .missing = {range},
                        .fields = {5}};
  insist(frame == FrameInfo{1, 2, frame.received, 4, {part}, {range}, {5}});
  insist(!frame.complete() && FrameInfo{}.complete());
  const StageInfo stage{.type = "crop", .parameters = "{}"};
  const StreamInfo stream{.dtype = DType::int32,
                          .shape = {2, 3},
                          .stages = {stage},
                          .test_pattern = "{}",
                          .varies = false,
                          .fields = {"shutter"},
                          .sparse = false,
                          .marks_invalid = true};
  insist(stream ==
         StreamInfo{DType::int32, {2, 3}, {{"crop", "{}"}}, "{}", false, {"shutter"}, false, true});
  insist(stream.frame_bytes() == 24 && StreamInfo{.varies = true}.frame_bytes() == 0);
  const PathInfo path{.transport = "rdma",
                      .movement = Movement::zero_copy,
                      .protocol = "get",
                      .rails = {Rail{.transport = "rc_mlx5", .device = "mlx5_0:1", .percent = 50}},
                      .why_slow = ""};
  insist(path.zero_copy() && !PathInfo{}.zero_copy() && Rail{}.percent == 100);
  const GroupCounts counts{.delivered = 1,
                           .no_consumer = 2,
                           .no_credit = 4,
                           .skipped = 8,
                           .declined = 16,
                           .unconfirmed = 32,
                           .latest_only = false};
  insist(counts.lost() == 38 && counts.total() == 63);

  // A program that leaves an option out relies on its default.
  const SubscriberOptions in;
  insist(in.group.empty() && in.sharing == Sharing::by_credit && in.place.index == 0);
  insist(in.place.count == 1 && in.place.run == 1 && in.capacity == 0 && in.capacity_bytes == 0);
  insist(in.memory == MemoryKind::automatic && in.gpu == 0 && in.in_place && !in.keeps_batches);
  insist(in.require == Require::nothing && !in.connect_timeout);
  const PublisherOptions out;
  insist(!out.frame && out.memory == MemoryKind::host && out.pool_bytes == 256U << 20U);
  insist(out.when_full == WhenFull::wait && out.close_timeout == 30s && out.max_consumers == 256);
  insist(out.gpu == 0 && out.rails == 0 && out.require == Require::nothing);
  insist(Array{}.memory == MemoryKind::host && !PipelineOptions{}.overwrite);

  std::ofstream("blank") << " \n";
  insist(read_token("inputs/token") == "sesame");
  insist(throws<InputError>([] { return read_token("blank"); }));
  insist(throws<InputError>([] { return Subscriber("no port", on_host()); }));
  insist(std::string_view(InputError("why").what()) == "why");
}

void move_frames() {
  const ArrayType type{DType::uint16, {2, 3}};
  std::atomic<int> publisher_lines = 0;
  std::atomic<int> subscriber_lines = 0;
  const Log log = [&](std::string_view) { ++publisher_lines; };
  Publisher first_publisher(kAnyPort, {.frame = type,
                                       .memory = MemoryKind::host,
                                       .pool_bytes = kPoolBytes,
                                       .gpu = 0,
                                       .when_full = WhenFull::wait,
                                       .close_timeout = kDeadline,
                                       .token = "sesame",
                                       .devices = {"lo"},
                                       .rails = 1,
                                       .require = Require::nothing,
                                       .max_consumers = 4,
                                       .log = log});
  Publisher publisher(std::move(first_publisher));
  insist(!publisher.wait_for_consumers(1, 1ms));
  Subscriber stranger(publisher.address(), on_host());
  insist(throws<Error>([&] { return stranger.next(kDeadline); }) && !stranger.stream());

  Subscriber first_subscriber(publisher.address(),
                              {.group = "all",
                               .sharing = Sharing::by_credit,
                               .place = {},
                               .capacity = 64,
                               .capacity_bytes = 1U << 20U,
                               .memory = MemoryKind::host,
                               .gpu = 0,
                               .in_place = false,
                               .require = Require::nothing,
                               .token = "sesame",
                               .connect_timeout = kDeadline,
                               .accept = {},
                               .allocate = {},
                               .regions = {},
                               .log = [&](std::string_view) { ++subscriber_lines; },
                               .keeps_batches = true});
  Subscriber subscriber(std::move(first_subscriber));
  publisher.wait_for_consumers(1);
  insist(!subscriber.next(1ms) && !subscriber.ended() && publisher.report().consumers == 1);

  Slot borrowed = publisher.borrow_frames(2);
  Slot slot(std::move(borrowed));
  insist(slot.size_bytes() == 24 && slot.frame(1) == slot.data() + 12);
  put(slot.data(), counting<std::uint16_t>(12, 100));
  insist(publisher.report().pool_in_use >= 24);
  const auto before = std::chrono::system_clock::now();
  insist(publisher.publish(std::move(slot)) == 0);

  Batch arrived = present(subscriber.next());
  Batch batch(std::move(arrived));
  insist(batch.size() == 2 && batch.size_bytes() == 24 && batch.memory() == MemoryKind::host);
  insist(has_values(batch.data(), counting<std::uint16_t>(12, 100)));
  insist(batch.frame(1) == batch.data() + 12 && batch.arrays(1).at(0).data == batch.frame(1));
  insist(batch.arrays().at(0).type == type && batch.relay() == 0);
  const std::span<const FrameInfo> frames = batch.frames();
  insist(frames[1].id == 1 && frames[1].size == 12 && frames[1].complete());
  insist(std::chrono::abs(frames[1].received - before) < kDeadline);
  insist(batch.stream() == present(subscriber.stream()) && batch.stream().shape == type.shape);
  insist(batch.stream().dtype == type.dtype && !batch.stream().varies);
  const std::uint64_t relay_id = batch.relay_id();
  batch.release();
  insist(batch.size() == 0 && throws<Error>([&] { return batch.data(); }));

  publisher.set_next_id(0);
  slot = publisher.borrow_frames();
  slot = present(publisher.try_borrow_frames(1, kDeadline));
  put(slot.frame(0), counting<std::uint16_t>(6, 200));
  insist(publisher.publish(std::move(slot)) == 0);
  batch = present(subscriber.next(kDeadline));
  insist(has_values(batch.data(), counting<std::uint16_t>(6, 200)));
  insist(batch.frames()[0].restarts == 1 && batch.relay_id() == relay_id);
  batch.release_after_all();

  publisher.close();
  insist(!subscriber.next() && subscriber.ended());
  const SubscriberReport received = subscriber.report();
  for (const RelayReport& report : {RelayReport(received), received.relays.at(0)}) {
    insist(report.frames == 3 && report.bytes == 36 && report.gaps == 0 && report.declined == 0);
    insist(report.reconnects == 0 && report.restarts == 1 && !report.in_place && !report.held_up);
    insist(report.capacity == 64 && report.capacity_bytes >= 64 * type.size_bytes());
    insist(report.path.transport == "shm" || report.path.transport == "tcp");
    insist(report.path.movement == Movement::copied && !report.path.rails.empty());
  }
  const PublisherReport sent = publisher.report();
  insist(sent.published == 3 && sent.pool_quarantined == 0);
  insist(sent.groups.at("all").delivered == 3 && sent.groups.at("default").no_consumer == 3);
  insist(publisher_lines > 0 && subscriber_lines > 0);
}

void move_messages() {
  Publisher publisher;
  insist(throws<Error>([&] { return publisher.address(); }));
  publisher = Publisher(PublisherOptions{.pool_bytes = kPoolBytes});

  std::vector<std::byte> arena(4096);
  SubscriberOptions options = on_host();
  options.accept = [](const Offer& offer) { return offer.relay == 0 && offer.frames[0].id != 1; };
  options.allocate = [&](const Offer& offer) -> std::shared_ptr<void> {
    if (offer.size_bytes > arena.size()) return nullptr;
    return {arena.data(), [](void*) {}};
  };
  options.regions = {arena};
  Subscriber subscriber(std::vector{publisher.invite()}, options);
  insist(publisher.wait_for_consumers(1, kDeadline));

  const auto indices = counting<std::uint32_t>(3, 10);
  const auto values = counting<std::int16_t>(4, -2);
  const std::vector<ArrayType> types{{DType::uint32, {3}}, {DType::int16, {2, 2}}};
  const auto take = [&](std::uint64_t id) {
    const Batch batch = present(subscriber.next(kDeadline));
    insist(batch.stream().varies && batch.size() == 1 && batch.data() == arena.data());
    insist(batch.frames()[0].id == id);
    insist(batch.frames()[0].parts == std::vector<Part>{{0, types[0]}, {256, types[1]}});
    const std::vector<Array> arrays = batch.arrays();
    insist(has_values(arrays.at(0).data, indices) && has_values(arrays.at(1).data, values));
    insist(arrays[1].type == types[1] && arrays[1].memory == MemoryKind::host);
    std::ranges::fill(arena, std::byte{0});
  };

  Slot slot = publisher.borrow(types);
  put(slot.part(0), indices);
  put(slot.part(1), values);
  publisher.publish(std::move(slot));
  take(0);
  insist(publisher.publish(present(publisher.try_borrow(types, kDeadline))) == 1);

  const Region region = publisher.register_memory(indices.data(), 12, MemoryKind::host);
  const std::vector<Array> parts{
      {.data = indices.data(), .type = types[0], .memory = MemoryKind::host},
      {values.data(), types[1]}};
  Sending first = publisher.send(parts);
  Sending sending(std::move(first));
  insist(sending.id() == 2 && sending.wait(kDeadline));
  take(2);
  sending = publisher.send(parts);
  sending.wait();
  take(3);

  subscriber.leave();
  insist(!subscriber.next(kDeadline) && subscriber.ended() && subscriber.report().declined == 1);
  publisher.close(kDeadline);
  const GroupCounts counts = publisher.report().groups.at("default");
  insist(counts.delivered == 3 && counts.declined == 1 && counts.lost() == 0);
}

void share_frames() {
  Publisher publisher(kAnyPort, {.frame = ArrayType{DType::uint8, {1}},
                                 .pool_bytes = kPoolBytes,
                                 .when_full = WhenFull::drop});
  const std::string address = publisher.address();
  SubscriberOptions options = on_host();
  options.require = Require::rdma;
  Subscriber subscriber({address}, options);
  // TCP is all that the test leaves to UCX, so neither requirement can be met.
  insist(throws<Error>([&] { return subscriber.next(kDeadline); }));
  options.require = Require::zero_copy;
  subscriber = Subscriber(address, options);
  insist(throws<Error>([&] { return subscriber.next(kDeadline); }));

  options = on_host();
  options.sharing = Sharing::latest_only;
  Subscriber preview(address, options);
  options.sharing = Sharing::by_id;
  options.place = Place{.index = 1, .count = 2, .run = 2};
  subscriber = Subscriber(address, options);
  insist(publisher.wait_for_consumers(2, kDeadline));

  Slot slot = publisher.borrow_frames(4);
  put(slot.data(), counting<std::uint8_t>(4, 50));
  publisher.publish(std::move(slot));
  {
    const Batch batch = present(subscriber.next(kDeadline));
    insist(batch.size() == 2 && batch.frames()[0].id == 2);
    insist(has_values(batch.data(), counting<std::uint8_t>(2, 52)));
    insist(*present(preview.next(kDeadline)).data() == std::byte{53});
  }
  publisher.close();
  const auto groups = publisher.report().groups;
  insist(groups.at("default").delivered == 2 && groups.at("default").no_consumer == 2);
  insist(groups.at("preview").latest_only && groups.at("preview").skipped == 3);
}

void abandon_stream() {
  Publisher publisher(PublisherOptions{.pool_bytes = kPoolBytes});
  Subscriber subscriber(publisher.invite(), on_host());
  insist(publisher.wait_for_consumers(1, kDeadline));
  const std::uint8_t value = 7;
  publisher.send({{&value, {DType::uint8, {}}}});
  insist(*present(subscriber.next(kDeadline)).data() == std::byte{7});
  publisher.abandon();
  insist(throws<Error>([&] { return subscriber.next(kDeadline); }));
}

/// Prints an invitation for a consumer of another build, and sends that consumer two frames.
void invite_consumer() {
  Publisher publisher(
      PublisherOptions{.frame = ArrayType{DType::int16, {3}}, .pool_bytes = kPoolBytes});
  std::cout << publisher.invite() << '\n' << std::flush;
  insist(publisher.wait_for_consumers(1, kDeadline));
  Slot slot = publisher.borrow_frames(2);
  put(slot.data(), counting<std::int16_t>(6, 1));
  publisher.publish(std::move(slot));
  publisher.close();
  insist(publisher.report().groups.at("default").delivered == 2);
}

/// Pinned memory and the default stream let it check these calls without CUDA's headers.
void follow_gpu_streams() {
  CUstream_st* const stream = nullptr;
  Publisher publisher(kAnyPort, {.memory = MemoryKind::pinned, .pool_bytes = kPoolBytes});
  SubscriberOptions options = on_host();
  options.memory = MemoryKind::pinned;
  Subscriber subscriber(publisher.address(), options);
  insist(publisher.wait_for_consumers(1, kDeadline));
  const ArrayType type{DType::int32, {5}};
  const auto values = counting<std::int32_t>(5, 1);
  Slot slot = publisher.borrow({type});
  put(slot.part(0), values);
  insist(publisher.publish_after(std::move(slot), stream) == 0);
  Batch batch = present(subscriber.next(kDeadline));
  insist(batch.memory() == MemoryKind::pinned && has_values(batch.data(), values));
  batch.release_after(stream);
  insist(publisher.send_after({{values.data(), type}}, stream).id() == 1);
  batch = present(subscriber.next(kDeadline));
  insist(has_values(batch.data(), values));
  batch.release_after_all();
  publisher.close();
  insist(publisher.report().groups.at("default").delivered == 2);
}

/// A stage that only reads: it notes each frame's id and first pixel.
const char* note_frames(void* state, const headrace_batch* batch) {
  if (batch->output != nullptr || batch->reject != nullptr) return "it was given room to write";
  auto& noted = *static_cast<Lengths*>(state);
  for (std::size_t i = 0; i < batch->count; ++i) {
    noted.push_back(batch->frames[i]->id);
    noted.push_back(static_cast<const std::uint16_t*>(batch->input)[32 * i]);
  }
  return nullptr;
}

/// Takes what `run_pipeline` makes of inputs/scan.pcap.
void take_scan(const std::string& address) {
  Subscriber subscriber(address, on_host());
  std::vector<FrameInfo> frames;
  while (const auto batch = subscriber.next(kDeadline)) {
    const StreamInfo& stream = batch->stream();
    insist(stream.sparse && stream.varies && !stream.marks_invalid && stream.test_pattern.empty());
    insist(stream.dtype == DType::uint16 && stream.shape == Lengths{4, 8});
    insist(stream.fields == std::vector<std::string>{"shutter"});
    insist(stream.stages.size() == 2 && stream.stages[1].type == "sparsify");
    insist(stream.stages[1].parameters.find("\"threshold\"") != std::string::npos);
    for (std::size_t i = 0; i < batch->size(); ++i) frames.push_back(batch->frames()[i]);
    if (frames.back().id != 11) continue;
    const std::vector<Array> row = batch->arrays(batch->size() - 1);
    insist(row.at(0).type == ArrayType{DType::uint32, {3}});
    insist(has_values(row[0].data, counting<std::uint32_t>(3, 29)));
    insist(has_values(row.at(1).data, counting<std::uint16_t>(3, 1129)));
  }
  insist(frames.size() == 4 && frames[3].id == 11 && subscriber.report().gaps == 1);
  insist(frames[0].received.time_since_epoch() == 1000s && frames[0].fields == Lengths{21});
  insist(frames[2].missing == std::vector<ByteRange>{{32, 16}});
}

void run_pipeline() {
  Lengths noted;
  const headrace_stage stage{.abi = HEADRACE_STAGE_ABI,
                             .flags = HEADRACE_STAGE_CPU | HEADRACE_STAGE_READS_ONLY,
                             .options = nullptr,
                             .plan = nullptr,
                             .open = nullptr,
                             .process = note_frames,
                             .close = nullptr,
                             .context = &noted};
  std::ofstream("saved.npy") << "in the way";
  PipelineOptions options{
      .changes = {"output.listen=127.0.0.1:0",
                  "stages=[{type: plugin, name: note}, {type: sparsify, threshold: 1128}]"},
      .stages = {{"note", stage}},
      .save = "saved.npy",
      .overwrite = false};
  insist(throws<InputError>([&] { Pipeline("pipelines/scan.yaml", options).run(1ms); }));
  options.overwrite = true;
  {
    Pipeline pipeline("pipelines/scan.yaml", options);
    auto consumer = std::async(std::launch::async, take_scan, pipeline.address());
    std::cout << pipeline.run();
    consumer.get();
  }
  insist(noted == Lengths{7, 700, 8, 800, 9, 900, 11, 1100});

  // A live source has no end of its own, so these two return only by the duration and the call.
  const PipelineOptions live{.changes = {"source={type: udp, listen: 127.0.0.1:0}"}};
  insist(Pipeline("pipelines/scan.yaml", live).run(1ms).starts_with('{'));
  Pipeline stopped("pipelines/scan.yaml", live);
  insist(throws<Error>([&] { return stopped.address(); }));
  stopped.stop();
  insist(stopped.run().starts_with('{'));
  insist(throws<InputError>([] { Pipeline("absent.yaml").run(); }));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)()> scenarios{
      {"types", use_types},       {"frames", move_frames},     {"messages", move_messages},
      {"sharing", share_frames},  {"abandon", abandon_stream}, {"gpu", follow_gpu_streams},
      {"pipeline", run_pipeline}, {"invite", invite_consumer}};
  scenarios.at(argc == 2 ? argv[1] : "")();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
