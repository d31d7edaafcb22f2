// Finds two threads that use the same bytes of shared memory with nothing to order them, whichever runs first.
#pragma once
#include "front_end/clocks.h"

namespace emulator {

// Whether a correct kernel may leave two accesses unordered, at least one of which writes.
EMULATOR_OUT_OF_LINE bool may_overlap(Stamp earlier, Access later) {
  const auto either = [&](Access access)
                          __attribute__((always_inline)) { return earlier.access() == access || later == access; };
  if (either(Access::kAsyncRead) || either(Access::kAsyncWrite)) return false;
  if (!either(Access::kRead) && !either(Access::kWrite)) return true;  // atomic and volatile accesses are made for it
  if (in_this_warp(earlier.rank()) && (either(Access::kVolatileRead) || either(Access::kVolatileWrite)))
    return true;                                                   // in step
  if (either(Access::kAtomicBound)) return either(Access::kRead);  // as in `if (x > *most) atomicMax(most, x)`
  return earlier.access() == later && !kStrict;                    // of two plain writes, one wins
}

EMULATOR_OUT_OF_LINE void report_race(const SharedVariable& variable, size_t offset, Access access, Stamp earlier,
                                      const char* missing = nullptr) {
  char other[64] = "the hardware";
  if (earlier.rank() == engine_rank) {
    if (!missing) missing = "wait or __syncthreads()";
  } else {
    const uint3 index = this_block->threads[earlier.rank()].index;
    sprintf(other, "thread (%u, %u, %u)", index.x, index.y, index.z);
    if (!missing) missing = in_this_warp(earlier.rank()) ? "__syncthreads() or __syncwarp()" : "__syncthreads()";
  }
  stop("is in a race: it %s offset %zu of %s `%s`, which %s %s, with no %s between them", verb(access), offset,
       kind_of(variable), variable.name, other, verb(earlier.access()), missing);
}

// A write that is not ordered after another access. It is harmless if it leaves the bytes as they were, as when
// many threads set one flag. The compiler reports a write before it is made, so the verdict has to wait.
struct DoubtfulWrite {
  SharedVariable* variable;
  size_t offset, bytes;
  char before[16];
  Access access;
  Stamp rival;  // its time is zero if any new value is allowed
  Trace trace;
};
constexpr int kMostDoubts = 64;
inline DoubtfulWrite doubts[kMostDoubts];
inline int doubt_count;

EMULATOR_OUT_OF_LINE void settle_doubts() {
  for (const DoubtfulWrite* doubt = doubts; doubt < doubts + doubt_count; ++doubt) {
    const SharedVariable& variable = *doubt->variable;
    if (memcmp(variable.start + doubt->offset, doubt->before, doubt->bytes) == 0) {
      const Instance& own = variable.instances[this_slot];
      for (size_t i = 0; i < doubt->bytes && !kStrict; ++i) own.cells[(doubt->offset + i) >> own.cell_bits].write = {};
    } else if (doubt->rival.time()) {
      if (!*fault_text) fault_trace = doubt->trace;
      report_race(variable, doubt->offset, doubt->access, doubt->rival);
    }
  }
  doubt_count = 0;
}

// Two readers are kept, from different warps if possible, so that a writer finds one that is not itself.
EMULATOR_INLINE void keep_reader(Cell& cell, Stamp read, const Past& past) {
  if (past.holds(cell.reads[0])) {
    cell.reads[0] = read;
  } else if (!past.shares_warp(cell.reads[0]) || past.holds(cell.reads[1])) {
    cell.reads[1] = read;
  }
}

EMULATOR_OUT_OF_LINE void doubt_write(SharedVariable& variable, const Cell& cell, size_t offset, size_t bytes,
                                      Access access) {
  if (doubt_count == kMostDoubts) return;
  DoubtfulWrite& doubt = doubts[doubt_count++];
  doubt.variable = &variable, doubt.offset = offset, doubt.bytes = bytes, doubt.access = access, doubt.rival = {};
  memcpy(doubt.before, variable.start + offset, bytes);
  const Stamp earlier[] = {cell.write, cell.reads[0], cell.reads[1]};
  for (const Stamp& each : earlier)
    if (!Past().holds(each) && !may_overlap(each, access)) doubt.rival = each;
  if (!kStrict && doubt.rival.time()) doubt.trace.take();
  if (kStrict && doubt.rival.time() && doubt.rival.access() != access)
    report_race(variable, offset, access, doubt.rival);
}

EMULATOR_INLINE void check_cells(uintptr_t address, size_t bytes, Access access) {
  if (!this_block) return;
  SharedVariable& variable = shared_near(address);
  const size_t start = check_shared_bounds(variable, address, bytes, access);
  const bool reads = only_reads(access);
  if (!reads && doubt_count) settle_doubts();
  if (this_block->signalled) return;
  const Instance& own = variable.instance_for(start, bytes);
  const size_t step = size_t{1} << own.cell_bits;
  const Stamp stamp{this_rank, access, now};
  const Past past;
  Cell* cell = own.cells + (start >> own.cell_bits);
  for (size_t offset = start; offset < start + bytes; offset += step, ++cell) {
    if (reads) {
      if (!past.holds(cell->write) && !may_overlap(cell->write, access))
        report_race(variable, offset, access, cell->write);
      keep_reader(*cell, stamp, past);
    } else {
      if (!past.holds(cell->write) || !past.holds(cell->reads[0]) || !past.holds(cell->reads[1]))
        doubt_write(variable, *cell, offset, step, access);
      cell->write = stamp;
    }
  }
}

// Most accesses are plain reads, so they have a copy of the check in which the kind of access is a constant.
EMULATOR_HOT void check_shared_read(uintptr_t address, size_t bytes) { check_cells(address, bytes, Access::kRead); }
EMULATOR_HOT void check_shared(uintptr_t address, size_t bytes, Access access) { check_cells(address, bytes, access); }

}  // namespace emulator
