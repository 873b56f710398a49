#pragma once

#include "kernels/cpu/workers.h"
#include "kernels/expert_arguments.h"

// The router's kernels. A token has a few dozen scores to millions of multiplications in its
// experts, so these need no vector code.
namespace lockstep::cpu {

void route(const Workers& workers, const Routing& routing, const RouterStatistics& statistics);
void route_backward(const Workers& workers, const Routing& routing,
                    const RoutingGradients& gradients);
void balance_loss(const Workers& workers, const BalanceLoss& args);
void sort_by_expert(const ExpertSort& args);

}  // namespace lockstep::cpu
