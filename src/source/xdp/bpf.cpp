#include "source/xdp/bpf.hpp"

#include <linux/if_link.h>
#include <sys/syscall.h>

#include <cstring>
#include <string>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "source/privileges.hpp"

namespace headrace::bpf {
namespace {

constexpr std::uint32_t kHasFrags = 1U << 5U;  // BPF_F_XDP_HAS_FRAGS, which older headers lack.

/// The kernel wants all unused bytes of the union to be zero, which `{}` does not promise.
bpf_attr zeroed_attributes() {
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof attributes);
  return attributes;
}

int call_kernel(bpf_cmd command, bpf_attr& attributes) {
  return static_cast<int>(syscall(SYS_bpf, command, &attributes, sizeof attributes));
}

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

Map::Map(bpf_map_type type, std::size_t key_bytes, std::size_t value_bytes, std::size_t entries) {
  bpf_attr attributes = zeroed_attributes();
  attributes.map_type = type;
  attributes.key_size = static_cast<std::uint32_t>(key_bytes);
  attributes.value_size = static_cast<std::uint32_t>(value_bytes);
  attributes.max_entries = static_cast<std::uint32_t>(entries);
  map_ = FileDescriptor(call_kernel(BPF_MAP_CREATE, attributes));
  if (!map_ && errno == EPERM) reject_for_xdp_privileges("create a BPF map");
  if (!map_)
    reject("this kernel cannot create a BPF map: {}; use an ethernet source", errno_text());
}

void Map::access(bpf_cmd command, const void* key, const void* value) const {
  bpf_attr attributes = zeroed_attributes();
  attributes.map_fd = static_cast<std::uint32_t>(fd());
  attributes.key = address_of(key);
  attributes.value = address_of(value);
  if (call_kernel(command, attributes) != 0) fail("cannot use a BPF map: {}", errno_text());
}

void Assembler::emit(unsigned code, unsigned to, unsigned from, int offset, std::int32_t constant) {
  code_.push_back({static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(to),
                   static_cast<std::uint8_t>(from), static_cast<std::int16_t>(offset), constant});
}

Assembler::Label Assembler::label() {
  places_.emplace_back();
  return static_cast<Label>(places_.size() - 1);
}

void Assembler::place(Label label) { places_[static_cast<std::size_t>(label)] = code_.size(); }

void Assembler::apply(unsigned operation, Register to, std::int32_t constant) {
  emit(BPF_ALU64 | operation | BPF_K, to, 0, 0, constant);
}

void Assembler::apply(unsigned operation, Register to, Register from) {
  emit(BPF_ALU64 | operation | BPF_X, to, from);
}

void Assembler::load(unsigned width, Register to, Register base, int offset) {
  emit(BPF_LDX | BPF_MEM | width, to, base, offset);
}

void Assembler::load_big16(Register to, Register base, int offset) {
  load(BPF_H, to, base, offset);
  emit(BPF_ALU | BPF_END | BPF_TO_BE, to, 0, 0, 16);
}

void Assembler::store(unsigned width, Register base, int offset, Register from) {
  emit(BPF_STX | BPF_MEM | width, base, from, offset);
}

void Assembler::store(unsigned width, Register base, int offset, std::int32_t constant) {
  emit(BPF_ST | BPF_MEM | width, base, 0, offset, constant);
}

void Assembler::add_atomically(Register base, Register from) {
  emit(BPF_STX | BPF_XADD | BPF_DW, base, from);
}

void Assembler::point_to_map(Register to, const Map& map) {
  emit(BPF_LD | BPF_DW, to, BPF_PSEUDO_MAP_FD, 0, map.fd());
  emit(0);
}

void Assembler::point_to_value(Register to, const Map& map, std::size_t offset) {
  emit(BPF_LD | BPF_DW, to, BPF_PSEUDO_MAP_VALUE, 0, map.fd());
  emit(0, 0, 0, 0, static_cast<std::int32_t>(offset));
}

void Assembler::point_to_stack(Register to, int offset) {
  apply(BPF_MOV, to, stack);
  apply(BPF_ADD, to, offset);
}

void Assembler::jump_if(Register left, unsigned test, std::int32_t right, Label to) {
  jumps_.push_back({code_.size(), to});
  emit(BPF_JMP | test | BPF_K, left, 0, 0, right);
}

void Assembler::jump_if(Register left, unsigned test, Register right, Label to) {
  jumps_.push_back({code_.size(), to});
  emit(BPF_JMP | test | BPF_X, left, right);
}

void Assembler::jump(Label to) { jump_if(r0, BPF_JA, 0, to); }
void Assembler::call(bpf_func_id helper) { emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper); }
void Assembler::exit() { emit(BPF_JMP | BPF_EXIT); }

FileDescriptor Assembler::load_as_xdp(bool multi_buffer) const {
  std::vector<bpf_insn> code = code_;
  for (const auto& [from, to] : jumps_)
    code[from].off = static_cast<std::int16_t>(places_[static_cast<std::size_t>(to)] - from - 1);
  bpf_attr attributes = zeroed_attributes();
  attributes.prog_type = BPF_PROG_TYPE_XDP;
  attributes.expected_attach_type = BPF_XDP;
  attributes.insns = address_of(code.data());
  attributes.insn_cnt = static_cast<std::uint32_t>(code.size());
  attributes.license = address_of("Apache-2.0");
  attributes.prog_flags = multi_buffer ? kHasFrags : 0;
  std::string_view("headrace").copy(attributes.prog_name, sizeof attributes.prog_name - 1);
  FileDescriptor program(call_kernel(BPF_PROG_LOAD, attributes));
  if (program) return program;
  const int error = errno;
  if (error == EPERM) reject_for_xdp_privileges("load an XDP program");

  std::string reasons(1U << 22U, '\0');
  attributes.log_level = 1;
  attributes.log_buf = address_of(reasons.data());
  attributes.log_size = static_cast<std::uint32_t>(reasons.size());
  const FileDescriptor again(call_kernel(BPF_PROG_LOAD, attributes));
  log::debug("the kernel's verifier says:\n{}", reasons.c_str());
  // Some kernels let only a process with CAP_PERFMON compare two pointers into a packet.
  if (reasons.find("prohibited") != std::string::npos)
    reject_for_xdp_privileges("load an XDP program", "perfmon");
  reject(
      "this kernel refuses the XDP program: {}. An xdp source needs Linux 5.9, and 6.6 for jumbo "
      "frames; an ethernet source works on any",
      errno_text(error));
}

FileDescriptor attach_xdp(const FileDescriptor& program, unsigned interface, bool native) {
  bpf_attr attributes = zeroed_attributes();
  attributes.link_create.prog_fd = static_cast<std::uint32_t>(program.get());
  attributes.link_create.target_ifindex = interface;
  attributes.link_create.attach_type = BPF_XDP;
  attributes.link_create.flags = native ? XDP_FLAGS_DRV_MODE : XDP_FLAGS_SKB_MODE;
  return FileDescriptor(call_kernel(BPF_LINK_CREATE, attributes));
}

}  // namespace headrace::bpf
