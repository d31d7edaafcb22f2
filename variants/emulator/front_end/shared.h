// Shared memory. Each variable has one address for all blocks, far from every other variable, so its declaration
// can become a static reference. When another block's turn comes, the contents are exchanged.
#pragma once
#include "front_end/address_space.h"

namespace emulator {

// One access to shared memory. A time of zero comes before everything. Bit fields would be written one at a time, and
// the next check of the cell would stall on reading them together.
class Stamp {
 public:
  Stamp() = default;
  EMULATOR_INLINE Stamp(unsigned rank, Access access, Time time) : bits_(time << 16 | unsigned(access) << 12 | rank) {}

  EMULATOR_INLINE unsigned rank() const { return bits_ & 0xfff; }
  EMULATOR_INLINE Access access() const { return Access(bits_ >> 12 & 0xf); }
  EMULATOR_INLINE Time time() const { return bits_ >> 16; }

 private:
  uint64_t bits_;
};

// What the race check remembers of a few bytes.
struct Cell {
  Stamp write, reads[2];
};

// One resident block's instance of a variable. Its cells outlast the block, because old stamps come before everything.
struct Instance {
  char* saved;  // the contents, while another block has its turn
  Cell* cells;
  int cell_bits;  // a cell covers 2^cell_bits bytes, which is as much as the narrowest access so far
};

struct SharedVariable {
  const char* name;
  char* start;
  size_t bytes, capacity;
  Instance* instances;  // for each resident block
  bool used;            // in this launch

  void resize(size_t size) {
    bytes = size;
    if (instances && size <= capacity) return;
    if (!instances) instances = zeroed<Instance>(kResidentBlocks);
    capacity = (size + 15) / 16 * 16;
    for (Instance* each = instances; each < instances + kResidentBlocks; ++each) {
      free(each->saved), free(each->cells);
      *each = {zeroed<char>(capacity), zeroed<Cell>(capacity / 16), 4};
    }
  }

  // All bits set is NaN in every floating type, and −1 in an integer.
  EMULATOR_UNCHECKED void poison(int slot, bool is_in_place) const {
    memset(is_in_place ? start : instances[slot].saved, 0xff, bytes);
  }

  // The running block's cells, of which none lies partly inside these bytes.
  EMULATOR_INLINE Instance& instance_for(size_t offset, size_t size) const {
    Instance& own = instances[this_slot];
    while ((offset | size) & ((1 << own.cell_bits) - 1)) split_cells(own);
    return own;
  }

  EMULATOR_OUT_OF_LINE void split_cells(Instance& own) const {
    const size_t count = capacity >> --own.cell_bits;
    own.cells = static_cast<Cell*>(realloc(own.cells, count * sizeof(Cell)));
    if (!own.cells) abort();
    for (size_t i = count; i--;) own.cells[i] = own.cells[i / 2];
  }
};

// Variable i lies in the middle of stretch i, and variable 0 is the dynamic shared memory. Offsets are taken modulo
// 2³², so that an unsigned index which has wrapped round below zero still points near its variable.
constexpr size_t kSharedStretch = 1 << 20, kMostSharedVariables = 1024;
inline AddressSpace shared_space;
inline SharedVariable shared_variables[kMostSharedVariables];
inline size_t shared_count, static_bytes_used;
inline int slot_in_place = -1;  // whose contents the variables hold

// A process may load thousands of kernels, so each holds on to more addresses than it needs only while they are
// plentiful.
inline bool addresses_are_plentiful() {
  constexpr size_t kPlenty = size_t{1} << 45;
  AddressSpace spare{};
  const bool plentiful = spare.reserve(kPlenty, kPlenty);
  return spare.release(), plentiful;
}

// The space lasts as long as the process. If it can, it reaches as far as a wrapped index of 16-byte elements.
inline bool reserve_shared_space() {
  constexpr size_t kNeeded = kSharedStretch * kMostSharedVariables;
  return shared_space.reserve(kNeeded + (addresses_are_plentiful() ? size_t{16} << 32 : 0), kNeeded);
}

inline SharedVariable& add_shared(const char* name, size_t room) {
  if (shared_count == kMostSharedVariables || (!shared_space.bytes && !reserve_shared_space())) abort();
  SharedVariable& variable = shared_variables[shared_count];
  variable.name = name;
  variable.start = shared_space.open(shared_count++ * kSharedStretch + kSharedStretch / 2, room);
  if (!variable.start) abort();
  return variable;
}

inline SharedVariable& dynamic_shared() {
  return shared_count ? shared_variables[0] : add_shared("shared_memory()", kMostShared);
}

__attribute__((noinline)) inline void* declare_shared(const char* name, size_t bytes) {
  dynamic_shared();
  SharedVariable& variable = add_shared(name, bytes);
  variable.resize(bytes);
  for (int slot = 0; slot < kResidentBlocks; ++slot)
    variable.poison(slot, slot == slot_in_place);  // blocks have started
  return variable.start;
}

// What `__shared__` and `extern __shared__` declarations are rewritten to call.
template <class Variable>
Variable& static_shared_variable(const char* name) {
  static_assert(sizeof(Variable) <= kDefaultShared, "a GPU allows 48 KiB of static shared memory");
  return *static_cast<Variable*>(declare_shared(name, sizeof(Variable)));
}

template <class Variable>
Variable& dynamic_shared_variable(const char* name) {
  dynamic_shared().name = name;
  return *reinterpret_cast<Variable*>(dynamic_shared().start);
}

inline void prepare_shared(size_t dynamic_bytes) {
  dynamic_shared().resize(dynamic_bytes);
  for (size_t i = 0; i < shared_count; ++i) shared_variables[i].used = i == 0;
  static_bytes_used = 0, slot_in_place = -1;
}

EMULATOR_OUT_OF_LINE void poison_shared(int slot) {
  for (size_t i = 0; i < shared_count; ++i) shared_variables[i].poison(slot, slot == slot_in_place);
}

EMULATOR_OUT_OF_LINE void bring_shared(int slot) {
  for (SharedVariable* each = shared_variables; each < shared_variables + shared_count; ++each) {
    if (slot_in_place >= 0) memcpy(each->instances[slot_in_place].saved, each->start, each->bytes);
    memcpy(each->start, each->instances[slot].saved, each->bytes);
  }
  slot_in_place = slot;
}

EMULATOR_INLINE const char* kind_of(const SharedVariable& variable) {
  return &variable == shared_variables ? "the dynamic shared memory" : "the shared variable";
}

EMULATOR_INLINE SharedVariable& shared_near(uintptr_t address) {
  const size_t index = static_cast<uint32_t>(address - shared_space.start) / kSharedStretch;
  return shared_variables[index < shared_count ? index : shared_count - 1];
}

// Only the variables that a launch touches count towards its limits, since a file may have many kernels.
EMULATOR_OUT_OF_LINE void count_as_used(SharedVariable& variable) {
  variable.used = true, static_bytes_used += variable.bytes;
  if (static_bytes_used > kDefaultShared || static_bytes_used + shared_variables[0].bytes > kMostShared)
    fail("uses too much shared memory: %zu static bytes, where a GPU allows %zu, and %zu in all, where it allows %zu",
         static_bytes_used, kDefaultShared, static_bytes_used + shared_variables[0].bytes, kMostShared);
}

// Returns the access's offset in the variable.
EMULATOR_INLINE size_t check_shared_bounds(SharedVariable& variable, uintptr_t address, size_t bytes, Access access) {
  const intptr_t offset = address - reinterpret_cast<uintptr_t>(variable.start);
  check_bounds(access, offset, bytes, kind_of(variable), variable.name, variable.bytes);
  if (!variable.used) count_as_used(variable);
  return offset;
}

}  // namespace emulator
