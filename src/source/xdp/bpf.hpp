// eBPF maps and programs, made with system calls, so that neither libbpf nor a compiler is needed.
#pragma once

#include <linux/bpf.h>

#include <cstdint>
#include <vector>

#include "core/file_descriptor.hpp"

namespace headrace::bpf {

class Map {
 public:
  /// Throws InputError without the privilege.
  Map(bpf_map_type type, std::size_t key_bytes, std::size_t value_bytes, std::size_t entries);

  template <typename Key, typename Value>
  void set(const Key& key, const Value& value) {
    access(BPF_MAP_UPDATE_ELEM, &key, &value);
  }
  template <typename Value, typename Key>
  [[nodiscard]] Value get(const Key& key) const {
    Value value{};
    access(BPF_MAP_LOOKUP_ELEM, &key, &value);
    return value;
  }
  [[nodiscard]] int fd() const { return map_.get(); }

 private:
  void access(bpf_cmd command, const void* key, const void* value) const;

  FileDescriptor map_;
};

/// A call takes its arguments in r1 to r5, spoils those, and returns its result in r0.
enum Register : std::uint8_t { r0, r1, r2, r3, r4, r5, r6, r7, r8, r9, stack };

/// Collects instructions. An operation, test or width is one of the kernel's BPF_ constants.
class Assembler {
 public:
  enum class Label : std::uint32_t {};

  /// Makes a label to jump to, which must later be given its place.
  Label label();
  void place(Label label);

  void apply(unsigned operation, Register to, std::int32_t constant);
  void apply(unsigned operation, Register to, Register from);
  void load(unsigned width, Register to, Register base, int offset);
  void load_big16(Register to, Register base, int offset);
  void store(unsigned width, Register base, int offset, Register from);
  void store(unsigned width, Register base, int offset, std::int32_t constant);
  void add_atomically(Register base, Register from);
  void point_to_map(Register to, const Map& map);
  /// Points to a byte of the only value of an array map.
  void point_to_value(Register to, const Map& map, std::size_t offset);
  void point_to_stack(Register to, int offset);
  void jump_if(Register left, unsigned test, std::int32_t right, Label to);
  void jump_if(Register left, unsigned test, Register right, Label to);
  void jump(Label to);
  void call(bpf_func_id helper);
  /// Ends the program with the result in r0.
  void exit();

  /// Gives the program to the kernel. Throws InputError without the privileges, and Error if the
  /// kernel refuses it for another reason.
  [[nodiscard]] FileDescriptor load_as_xdp(bool multi_buffer) const;

 private:
  struct Jump {
    std::size_t from;
    Label to;
  };

  void emit(unsigned code, unsigned to = 0, unsigned from = 0, int offset = 0,
            std::int32_t constant = 0);

  std::vector<bpf_insn> code_;
  std::vector<std::size_t> places_;
  std::vector<Jump> jumps_;
};

/// Attaches a program for as long as the result is open, so the kernel detaches it when the process
/// ends in any way. A `native` program runs in the driver. On failure the result is empty, and
/// errno is set.
FileDescriptor attach_xdp(const FileDescriptor& program, unsigned interface, bool native);

}  // namespace headrace::bpf
