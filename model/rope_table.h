#pragma once

#include <cstdint>
#include <span>

#include "kernels/backend.h"
#include "model/options.h"

namespace lockstep {

// rope_theta as NTK scaling raises it, for a document of this length.
double rope_base(const RopeSettings& rope, int64_t length);

// What a query's products with the keys are multiplied by.
float attention_scale(const ModelShape& shape);

// The table of Rope (kernels/kernels.h) for positions [0, positions), on the device. Past
// longest_plain each row is that of a document's last token.
Tensor make_rope_table(const RopeSettings& rope, int64_t positions, Backend& backend);

// One with a row for each token of documents of these lengths. Of the first few it has only every
// `step`-th token, from `first_positions` on.
void fill_rope_table(const RopeSettings& rope, std::span<const int32_t> lengths, const View& table,
                     Device& device, std::span<const int32_t> first_positions = {}, int step = 1);

}  // namespace lockstep
