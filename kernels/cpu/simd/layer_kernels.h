#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// The kernels that treat each token alone, for some rows on one thread.
struct LayerKernels {
  void (*residual)(const Residual& terms, const View& sum, Range rows);
  void (*rms_norm_forward)(const View& x, const RmsNorm& norm, Range rows);
  // Overwrites `dweight` (fp32 [1, head_size]) with the share of these rows.
  void (*rms_norm_backward)(const RmsNormBackward& args, const View& dweight, Range rows);
  void (*rope)(const Rope& args, Range rows);
  void (*copy_columns)(const ColumnCopy& args, Range rows);
  // The dot product of each of the dots.cols heads of `a` with that of `b`, into fp32.
  void (*head_dots)(const View& a, const View& b, const View& dots, Range rows);
};

const LayerKernels& layer_kernels(InstructionSet set);

}  // namespace lockstep::cpu
