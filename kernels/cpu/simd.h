#pragma once

#include "kernels/cpu/simd/flat_kernels.h"
#include "kernels/cpu/simd/layer_kernels.h"
#include "kernels/cpu/simd/softmax_kernels.h"
#include "kernels/cpu/simd/tile_kernels.h"

namespace lockstep::cpu {

// The single-threaded vector code of one instruction set.
struct Simd {
  InstructionSet set;
  const FlatKernels& flat = flat_kernels(set);
  const LayerKernels& layer = layer_kernels(set);
  const SoftmaxKernels& softmax = softmax_kernels(set);
  const TileKernels& tile = tile_kernels(set);

  bool is_native(DType dtype) const {
    return dtype == DType::fp32 || (dtype == DType::bf16 && set >= InstructionSet::avx512_bf16);
  }
};

}  // namespace lockstep::cpu
