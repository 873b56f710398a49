#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// The kernels that treat each element alone, on one thread.
struct FlatKernels {
  void (*adamw)(const AdamWViews& views, const AdamWStep& step, Range elements);
  void (*axpby)(const Axpby& args, Range elements);
  // These two are the halves of Kernels::normalize.
  float (*squared_norm)(const View& x, Range elements);
  void (*divide)(const View& x, float divisor, Range elements);
  // to = from + bias, where `bias` is an optional row. Both matrices may be strided.
  void (*convert)(const View& from, const View& bias, const View& to);
  void (*sum_rows)(const View& rows, const View& sum, Write write);
  // Of kNormBlock values.
  float (*sum_of_squares)(const float* values);
  // Between kNormBlock values and their kInt8BlockBytes.
  void (*pack_int8)(const float* values, std::byte* block);
  void (*add_int8)(const std::byte* block, float* sum, Write write);
  // The sum of the hash terms, given the first one's salt.
  uint64_t (*hash_values)(const float* values, int64_t count, uint32_t salt);
};

const FlatKernels& flat_kernels(InstructionSet set);

}  // namespace lockstep::cpu
