#include "source/xdp/xdp_program.hpp"

#include <linux/if_ether.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace headrace {
namespace {

/// The key of the map of senders and groups. The map's value is unused.
struct HostKey {
  enum Role : std::uint8_t { sender, group };

  std::array<std::byte, 16> address{};
  std::int32_t kind = 0;

  static std::int32_t kind_of(Role role, std::size_t address_bytes) {
    return static_cast<std::int32_t>(address_bytes) + role;
  }
};

/// The key of the map of fragmented datagrams. The program builds one on its stack.
struct DatagramKey {
  HostKey source;
  HostKey destination;
  std::uint64_t id;
};

constexpr int kSourceAt = -static_cast<int>(sizeof(DatagramKey));
constexpr int kDestinationAt = kSourceAt + static_cast<int>(offsetof(DatagramKey, destination));
constexpr int kIdAt = kSourceAt + static_cast<int>(offsetof(DatagramKey, id));

constexpr std::size_t kFragmentedRemembered = 16384;
constexpr std::int32_t kIpv6Fragment = 44;
constexpr int kMaxIpv6Options = 2;
constexpr int kMaxIpv6OptionWords = 8;

}  // namespace

/// Writes the program. Throughout, r6 is the kernel's context, r7 the next header, and r8 the end
/// of the frame's first buffer.
class XdpProgram::Writer : bpf::Assembler {
 public:
  Writer(const XdpProgram& maps, const PacketFilter& filter, const Options& options)
      : maps_(maps), filter_(filter), options_(options) {}

  FileDescriptor write_and_load() {
    read_ethernet();
    if (filter_.ether_type) {
      jump_if(r2, BPF_JNE, *filter_.ether_type, pass_);
    } else {
      read_ip();
    }
    take();
    pass();
    return load_as_xdp(options_.multi_buffer);
  }

 private:
  using enum bpf::Register;

  /// What r9 holds once the IP header has been read.
  enum Part : std::uint8_t { whole, first_fragment };

  /// Jumps unless the frame has this many bytes at r7.
  void need(int bytes, Label otherwise) {
    apply(BPF_MOV, r1, r7);
    apply(BPF_ADD, r1, bytes);
    jump_if(r1, BPF_JGT, r8, otherwise);
  }
  void need(int bytes) { need(bytes, pass_); }

  /// Moves r7 on by r3 words, which may be up to `max_words`. Each length has its own branch,
  /// because only a process with CAP_PERFMON may add a variable to a pointer into a packet.
  void skip_words(int word_bytes, int max_words) {
    const Label done = label();
    for (int words = 0; words <= max_words; ++words) {
      jump_if(r3, BPF_JEQ, words, done);
      if (words < max_words) apply(BPF_ADD, r7, word_bytes);
    }
    jump(pass_);
    place(done);
  }

  void count(std::size_t offset) {
    point_to_value(r1, maps_.counts_, offset);
    apply(BPF_MOV, r2, 1);
    add_atomically(r1, r2);
  }

  void finish(xdp_action action) {
    apply(BPF_MOV, r0, action);
    exit();
  }

  void begin_frame() {
    load(BPF_W, r7, r6, offsetof(xdp_md, data));
    load(BPF_W, r8, r6, offsetof(xdp_md, data_end));
  }

  /// Checks the VLAN tags, and leaves the EtherType in r2. The latest tags are shifted through r3,
  /// each with a bit that tells VLAN 0 from no tag, and r9 says whether the filter's have been
  /// seen.
  void read_ethernet() {
    constexpr std::int32_t kPresent = 0x1000;
    std::int32_t wanted = 0;
    std::int32_t mask = 0;
    for (const std::uint16_t vlan : filter_.vlans) {
      wanted = wanted << 16 | kPresent | vlan;
      mask = mask << 16 | 0x1fff;
    }
    apply(BPF_MOV, r6, r1);
    begin_frame();
    need(14);
    load_big16(r2, r7, 12);
    apply(BPF_ADD, r7, 14);
    apply(BPF_MOV, r3, 0);
    apply(BPF_MOV, r9, filter_.vlans.empty() ? 1 : 0);
    const Label untagged = label();
    for (std::size_t tag = 0; tag < Dissected().vlans.size(); ++tag) {
      const Label tagged = label();
      const Label other = label();
      for (const std::uint16_t type : kTagTypes) jump_if(r2, BPF_JEQ, type, tagged);
      jump(untagged);
      place(tagged);
      need(4);
      load_big16(r4, r7, 0);
      load_big16(r2, r7, 2);
      apply(BPF_ADD, r7, 4);
      if (filter_.vlans.empty()) continue;
      apply(BPF_AND, r4, 0xfff);
      apply(BPF_OR, r4, kPresent);
      apply(BPF_LSH, r3, 16);
      apply(BPF_OR, r3, r4);
      apply(BPF_MOV, r4, r3);
      apply(BPF_AND, r4, mask);
      jump_if(r4, BPF_JNE, wanted, other);
      apply(BPF_MOV, r9, 1);
      place(other);
    }
    place(untagged);
    jump_if(r9, BPF_JEQ, 0, pass_);
  }

  void read_ip() {
    const Label ipv6 = label();
    for (int at = kSourceAt; at < 0; at += 8) store(BPF_DW, stack, at, 0);
    apply(BPF_MOV, r9, whole);
    jump_if(r2, BPF_JEQ, kIpv6Type, ipv6);
    jump_if(r2, BPF_JNE, kIpv4Type, pass_);
    read_ipv4();
    place(ipv6);
    read_ipv6();
    place(udp_);
    read_udp();
    place(later_fragment_);
    if (filter_.ports.empty()) return;
    call_with_key(BPF_FUNC_map_lookup_elem, maps_.fragmented_, kSourceAt);
    jump_if(r0, BPF_JEQ, 0, pass_);
  }

  void call_with_key(bpf_func_id helper, const bpf::Map& map, int key_at) {
    point_to_map(r1, map);
    point_to_stack(r2, key_at);
    call(helper);
  }

  /// Copies an address from the IP header into the key, and checks it if the filter lists any.
  void read_host(HostKey::Role role, int at, int bytes) {
    const bool is_sender = role == HostKey::sender;
    const int key_at = is_sender ? kSourceAt : kDestinationAt;
    for (int done = 0; done < bytes; done += 4) {
      load(BPF_W, r1, r7, at + done);
      store(BPF_W, stack, key_at + done, r1);
    }
    store(BPF_W, stack, key_at + static_cast<int>(offsetof(HostKey, kind)),
          HostKey::kind_of(role, static_cast<std::size_t>(bytes)));
    if ((is_sender ? filter_.from : filter_.groups).empty()) return;
    call_with_key(BPF_FUNC_map_lookup_elem, maps_.hosts_, key_at);
    jump_if(r0, BPF_JEQ, 0, pass_);
  }

  void read_ipv4() {
    const Label unfragmented = label();
    need(20);
    load(BPF_B, r2, r7, 9);
    jump_if(r2, BPF_JNE, kUdpProtocol, pass_);
    read_host(HostKey::sender, 12, 4);
    read_host(HostKey::group, 16, 4);
    load(BPF_H, r2, r7, 4);
    store(BPF_DW, stack, kIdAt, r2);
    load_big16(r2, r7, 6);
    jump_if(r2, BPF_JSET, 0x1fff, later_fragment_);
    apply(BPF_AND, r2, 0x2000);
    jump_if(r2, BPF_JEQ, 0, unfragmented);
    apply(BPF_MOV, r9, first_fragment);
    place(unfragmented);
    load(BPF_B, r3, r7, 0);
    apply(BPF_AND, r3, 0xf);
    apply(BPF_SUB, r3, 5);
    apply(BPF_ADD, r7, 20);
    skip_words(4, 10);
    jump(udp_);
  }

  /// The type of the next header is in r2.
  void read_ipv6() {
    const Label past_options = label();
    need(40);
    read_host(HostKey::sender, 8, 16);
    read_host(HostKey::group, 24, 16);
    load(BPF_B, r2, r7, 6);
    apply(BPF_ADD, r7, 40);
    for (int option = 0; option < kMaxIpv6Options; ++option) {
      const Label is_option = label();
      for (const std::int32_t type : {0, 43, 60}) jump_if(r2, BPF_JEQ, type, is_option);
      jump(past_options);
      place(is_option);
      need(8);
      load(BPF_B, r2, r7, 0);
      load(BPF_B, r3, r7, 1);
      apply(BPF_ADD, r7, 8);
      skip_words(8, kMaxIpv6OptionWords - 1);
    }
    place(past_options);
    jump_if(r2, BPF_JEQ, kUdpProtocol, udp_);
    jump_if(r2, BPF_JNE, kIpv6Fragment, pass_);
    need(8);
    load(BPF_B, r2, r7, 0);
    jump_if(r2, BPF_JNE, kUdpProtocol, pass_);
    load(BPF_W, r2, r7, 4);
    store(BPF_DW, stack, kIdAt, r2);
    load_big16(r2, r7, 2);
    jump_if(r2, BPF_JSET, 0xfff8, later_fragment_);
    apply(BPF_MOV, r9, first_fragment);
    apply(BPF_ADD, r7, 8);
  }

  void read_udp() {
    if (filter_.ports.empty()) return;
    const Label listed = label();
    need(kUdpHeaderBytes);
    load_big16(r2, r7, 2);
    for (const std::uint16_t port : filter_.ports) jump_if(r2, BPF_JEQ, port, listed);
    jump_if(r9, BPF_JEQ, whole, pass_);
    // One of the filter's datagrams may have had this id before.
    call_with_key(BPF_FUNC_map_delete_elem, maps_.fragmented_, kSourceAt);
    jump(pass_);
    place(listed);
    jump_if(r9, BPF_JEQ, whole, take_);
    point_to_stack(r3, kSourceAt);
    apply(BPF_MOV, r4, BPF_ANY);
    call_with_key(BPF_FUNC_map_update_elem, maps_.fragmented_, kSourceAt);
    jump(take_);
  }

  void take() {
    const Label has_socket = label();
    place(take_);
    load(BPF_W, r9, r6, offsetof(xdp_md, rx_queue_index));
    jump_if(r9, BPF_JLT, static_cast<std::int32_t>(options_.queues), has_socket);
    point_to_value(r1, maps_.counts_, offsetof(Counts, last_unread_queue));
    store(BPF_DW, r1, 0, r9);
    count(offsetof(Counts, unread));
    finish(XDP_DROP);
    place(has_socket);
    if (options_.max_frame_bytes) {
      const Label fits = label();
      begin_frame();
      apply(BPF_ADD, r7, static_cast<std::int32_t>(*options_.max_frame_bytes) + 1);
      jump_if(r7, BPF_JGT, r8, fits);
      count(offsetof(Counts, too_long));
      finish(XDP_DROP);
      place(fits);
    }
    stamp();
    point_to_map(r1, maps_.sockets_);
    apply(BPF_MOV, r2, r9);
    apply(BPF_MOV, r3, XDP_DROP);  // This is the result until the queue has its socket.
    call(BPF_FUNC_redirect_map);
    exit();
  }

  void stamp() {
    const Label no_room = label();
    const Label done = label();
    apply(BPF_MOV, r1, r6);
    apply(BPF_MOV, r2, -std::int32_t{kStampBytes});
    call(BPF_FUNC_xdp_adjust_head);
    jump_if(r0, BPF_JNE, 0, no_room);
    call(BPF_FUNC_ktime_get_ns);
    begin_frame();
    need(kStampBytes, no_room);
    // A frame may begin at any even address, and some CPUs allow only aligned stores.
    for (int at = 0; at < std::int32_t{kStampBytes}; at += 2) {
      store(BPF_H, r7, at, r0);
      apply(BPF_RSH, r0, 16);
    }
    jump(done);
    place(no_room);
    count(offsetof(Counts, no_headroom));
    finish(XDP_DROP);
    place(done);
  }

  void pass() {
    const Label done = label();
    place(pass_);
    begin_frame();
    need(14, done);
    load_big16(r2, r7, 12);
    for (const std::int32_t type : std::array<std::int32_t, 3>{kIpv4Type, kIpv6Type, ETH_P_ARP})
      jump_if(r2, BPF_JEQ, type, done);
    count(offsetof(Counts, unknown_protocol));
    place(done);
    finish(XDP_PASS);
  }

  const XdpProgram& maps_;
  const PacketFilter& filter_;
  const Options& options_;
  Label udp_ = label();
  Label later_fragment_ = label();
  Label take_ = label();
  Label pass_ = label();
};

XdpProgram::XdpProgram(const PacketFilter& filter, const Options& options)
    : sockets_(BPF_MAP_TYPE_XSKMAP, sizeof(std::uint32_t), sizeof(int), options.queues),
      counts_(BPF_MAP_TYPE_ARRAY, sizeof(std::uint32_t), sizeof(Counts), 1),
      hosts_(BPF_MAP_TYPE_HASH, sizeof(HostKey), 1, filter.from.size() + filter.groups.size() + 1),
      fragmented_(BPF_MAP_TYPE_LRU_HASH, sizeof(DatagramKey), 1, kFragmentedRemembered) {
  const auto list = [&](HostKey::Role role, const std::vector<Address>& hosts) {
    for (const Address& host : hosts) {
      HostKey key{.kind = HostKey::kind_of(role, host.host_bytes().size())};
      std::ranges::copy(host.host_bytes(), key.address.begin());
      hosts_.set(key, true);
    }
  };
  list(HostKey::sender, filter.from);
  list(HostKey::group, filter.groups);
  program_ = Writer(*this, filter, options).write_and_load();
}

void XdpProgram::add_socket(std::uint32_t queue, const FileDescriptor& socket) {
  sockets_.set(queue, socket.get());
}

}  // namespace headrace
