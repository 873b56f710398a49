#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "job/world.h"

namespace lockstep {

// Collective: what the lowest rank that has something to say says, or nothing.
std::string first_error(World& world, std::string_view mine);

// Collective: does each rank's `work`. If it throws anywhere, every rank throws the first such
// rank's error, so that all take the same way from here. It names that rank unless all had it.
void run_collectively(World& world, const std::function<void()>& work);

// Collective: the same for work that only the root does. Every rank gets its result.
std::string on_root(World& world, const std::function<std::string()>& work);

// Values by name, as they may be shown to the user. Neither holds a null character.
using Facts = std::map<std::string, std::string>;

// Collective. Refuses unless every rank has the root's facts, and lists how the first such rank's
// differ. `what` is their plural: "configs".
void require_same_facts(std::string_view what, const Facts& mine, World& world);

// Collective. Refuses ranks that have read different things under one name.
void require_same_on_all_ranks(std::string_view name, std::string_view hash, World& world);

// "rank 3 on node7"
std::string name_of_rank(int rank, std::string_view host);

// An error that only some ranks have met, with the name of one.
std::string error_of_rank(int rank, std::string_view host, std::string_view message);

}  // namespace lockstep
