#include "kernels/cuda/cudnn_attention.h"

#include <initializer_list>

#include "kernels/cuda/check.h"
#include "kernels/cuda/staging.h"

namespace lockstep::cuda {
namespace {

void clear(const LaunchContext& context, void* memory, int64_t bytes) {
  check(cudaMemsetAsync(memory, 0, bytes, context.stream), "clear memory for cuDNN");
}

// Points at the caller's q, k, v and out, and finds room for the rest in scratch memory. That is
// cleared, since cuDNN may multiply what it masks, and some versions read their workspace.
CudnnMemory prepare(const LaunchContext& context, const Attention& args, const PackedLayout& layout,
                    const CudnnPlan& plan, std::initializer_list<Operand> in_scratch) {
  ScratchParts parts;
  const int64_t workspace = parts.add(plan.workspace_bytes());
  const int64_t offsets = parts.add(kOperands * layout.table_pitch() * size_of(DType::int64));
  const int64_t lengths = parts.add(layout.documents * size_of(DType::int32));
  ByOperand<int64_t> places = {};
  for (const Operand operand : in_scratch) {
    const DType dtype = operand == Operand::statistics ? DType::fp32 : layout.shape.dtype;
    places[operand] = parts.add(layout.of(operand).elements * size_of(dtype));
  }
  auto* scratch = static_cast<char*>(context.scratch(parts.bytes()));
  clear(context, scratch, parts.bytes());
  const PackedTables tables = {reinterpret_cast<int64_t*>(scratch + offsets),
                               reinterpret_cast<int32_t*>(scratch + lengths)};
  fill_packed_tables(context, args.documents, layout, tables);

  CudnnMemory memory = {.operands = {args.q.data, args.k.data, args.v.data, args.out.data},
                        .lengths = tables.lengths,
                        .workspace = scratch + workspace};
  for (const Operand operand : in_scratch) memory.operands[operand] = scratch + places[operand];
  for (int i = 0; i < kOperands; ++i)
    memory.offsets.values[i] = tables.offsets + i * layout.table_pitch();
  return memory;
}

float* statistics_in(const CudnnMemory& memory) {
  return static_cast<float*>(memory.operands[Operand::statistics]);
}

}  // namespace

void CudnnAttention::forward(const LaunchContext& context, const Attention& args) {
  const PackedLayout layout = packed_layout(args, capability_);
  CudnnPlan& plan = plan_for(layout, Pass::forward);
  const CudnnMemory memory = prepare(context, args, layout, plan, {Operand::statistics});
  clear(context, args.out.data, args.out.bytes());
  plan.run(memory);
  copy_statistics(context, args, layout, statistics_in(memory), Towards::caller);
}

void CudnnAttention::backward(const LaunchContext& context, const Attention& args,
                              const AttentionGradients& gradients) {
  const PackedLayout layout = packed_layout(args, capability_);
  CudnnPlan& plan = plan_for(layout, Pass::backward);
  CudnnMemory memory = prepare(context, args, layout, plan,
                               {Operand::statistics, Operand::dq, Operand::dk, Operand::dv});
  memory.operands[Operand::dout] = gradients.dout.data;
  copy_statistics(context, args, layout, statistics_in(memory), Towards::cudnn);
  plan.run(memory);
  const auto deliver = [&](Operand operand, const View& to) {
    copy_rows(context, {memory.operands[operand], to.dtype, to.rows, to.cols, to.cols}, to);
  };
  deliver(Operand::dq, gradients.dq);
  deliver(Operand::dk, gradients.dk);
  deliver(Operand::dv, gradients.dv);
}

CudnnPlan& CudnnAttention::plan_for(const PackedLayout& layout, Pass pass) {
  std::unique_ptr<CudnnPlan>& plan = plans_[{layout, pass}];
  if (!plan) plan = cudnn_->plan(layout, pass);
  return *plan;
}

}  // namespace lockstep::cuda
