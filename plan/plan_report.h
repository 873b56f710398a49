#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "plan/plan.h"

namespace lockstep {

// What a search was asked.
struct Choice {
  int64_t memory = 0;
  bool any_layout = false;
};

std::string plan_as_text(const Plan& plan);

// One line. With a choice, it also has the chosen `settings`.
std::string plan_as_json(const Plan& plan, const std::optional<Choice>& choice = {});

// The chosen keys, below the plan's text as a comment.
std::string choice_as_yaml(const Plan& plan, const Choice& choice);

}  // namespace lockstep
