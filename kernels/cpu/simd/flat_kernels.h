#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// The kernels that treat each element alone, on one thread.
struct FlatKernels {
  void (*adamw)(const AdamWViews& views, const AdamWStep& step, Range elements);
  // to = from + bias, where `bias` is an optional row. Both matrices may be strided.
  void (*convert)(const View& from, const View& bias, const View& to);
  void (*sum_rows)(const View& rows, const View& sum, Write write);
  // Of kNormBlock values.
  float (*sum_of_squares)(const float* values);
};

const FlatKernels& flat_kernels(InstructionSet set);

}  // namespace lockstep::cpu
