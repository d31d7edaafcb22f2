// The race check of an access to shared memory that may happen at any time between its start and the wait for it. At
// its start it must come after every rival, and until its end no rival may follow.
#pragma once
#include "front_end/races.h"

namespace emulator {

// Call it with `started` zero as the access starts, and then advance `now`. Call it with that new time as it ends. From
// then on it counts as an access of thread `rank`.
EMULATOR_OUT_OF_LINE void check_asynchronous(const void* pointer, size_t bytes, Access access, Time started,
                                             unsigned rank) {
  SharedVariable& variable = shared_variables[0];
  const size_t start = check_shared_bounds(variable, reinterpret_cast<uintptr_t>(pointer), bytes, access);
  if (doubt_count) settle_doubts();
  if (this_block->signalled) return;
  const Instance& own = variable.instance_for(start, bytes);
  const Stamp stamp{rank, access, now};
  const Past past;
  const bool reads = only_reads(access);
  for (size_t offset = start; offset < start + bytes; offset += size_t{1} << own.cell_bits) {
    Cell& cell = own.cells[offset >> own.cell_bits];
    const Stamp rivals[] = {cell.write, cell.reads[0], cell.reads[1]};
    for (const Stamp* rival = rivals; rival < rivals + (reads ? 1 : 3); ++rival)
      if (started ? rival->time() >= started : !past.holds(*rival))
        report_race(variable, offset, access, *rival, started ? "wait" : nullptr);
    if (!reads) {
      cell = {stamp, {}};
    } else if (started) {
      keep_reader(cell, stamp, past);
    }
  }
}

}  // namespace emulator
