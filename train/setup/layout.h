#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "parallel/mesh.h"
#include "parallel/zero/sharded_units.h"

// From the keys of `parallel` to a mesh, and to each rank's part of the model.
namespace lockstep {

// `nodes` has each rank's node. A layout that cannot work is refused, with the nearest that can.
MeshLayout lay_out(const Config& config, std::vector<int> nodes);

// For a job that fills one node after another.
std::vector<int> nodes_in_order(int ranks, int ranks_per_node);

// Such as "tensor 2 x pipeline 2 x data 4 (2 replicas, each sharded over 2)".
std::string describe(const MeshLayout& layout);

PipelineShape pipeline_shape(const ParallelOptions& options);

Recompute recompute_of_layer(const TrainOptions& train, int64_t layer);

// The stages that this rank of the pipeline runs, balanced by their FLOPs. Refuses a model, such as
// a teacher, that the layout does not suit.
std::vector<UnitRange> chunks_of_rank(const ModelOptions& model, const TrainOptions& train,
                                      const ParallelOptions& parallel, int64_t seq_len, int rank);

}  // namespace lockstep
