#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/simd.h"
#include "kernels/cpu/workers.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// The matmul on oneDNN. Its own threading changes the bits, so it gets one tile at a time, on one
// thread, and the tiles depend on the shape alone.
class LibraryMatmul {
 public:
  LibraryMatmul(const Simd& simd, Workers& workers);
  ~LibraryMatmul();

  // True where oneDNN has instructions that our tile kernels lack: AMX, and the vectors of
  // processors other than x86 with AVX2.
  static bool is_faster(InstructionSet set, DType dtype) {
    return set == InstructionSet::baseline || (set == InstructionSet::amx && dtype == DType::bf16);
  }

  // The products share their types and transpositions, and none is empty. Tiles are padded to a
  // `multiple` of rows and depth: oneDNN compiles code for every shape, and groups come in any
  // size.
  void run(std::span<const Matmul> products, int64_t multiple = 1);

 private:
  class Primitives;

  DType compute_type(const Matmul& args) const;
  void run_tile(const Matmul& args, Range rows, Range cols, int64_t multiple, float* scratch) const;

  const Simd& simd_;
  Workers& workers_;
  std::unique_ptr<Primitives> primitives_;
};

}  // namespace lockstep::cpu
