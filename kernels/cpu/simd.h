#pragma once

#include "kernels/cpu/simd/activation_kernels.h"
#include "kernels/cpu/simd/decode_kernels.h"
#include "kernels/cpu/simd/flat_kernels.h"
#include "kernels/cpu/simd/layer_kernels.h"
#include "kernels/cpu/simd/loss_kernels.h"
#include "kernels/cpu/simd/nf4_kernels.h"
#include "kernels/cpu/simd/permutation_kernels.h"
#include "kernels/cpu/simd/softmax_kernels.h"
#include "kernels/cpu/simd/tile_kernels.h"

namespace lockstep::cpu {

// The single-threaded vector code of one instruction set.
struct Simd {
  InstructionSet set;
  const FlatKernels& flat = flat_kernels(set);
  const LayerKernels& layer = layer_kernels(set);
  const ActivationKernels& activation = activation_kernels(set);
  const LossKernels& loss = loss_kernels(set);
  const DecodeKernels& decode = decode_kernels(set);
  const Nf4Kernels& nf4 = nf4_kernels(set);
  const PermutationKernels& permutation = permutation_kernels(set);
  const SoftmaxKernels& softmax = softmax_kernels(set);
  const TileKernels& tile = tile_kernels(set);

  bool is_native(DType dtype) const {
    return dtype == DType::fp32 || (dtype == DType::bf16 && set >= InstructionSet::avx512_bf16);
  }
};

}  // namespace lockstep::cpu
