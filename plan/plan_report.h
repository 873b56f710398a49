#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "plan/plan.h"

namespace lockstep {

// What a search was asked, and the plans that came after the advised one.
struct Choice {
  int64_t memory = 0;
  bool any_layout = false;
  std::span<const Plan> others;
};

std::string plan_as_text(const Plan& plan);

// One line. With a choice, it also has the `alternatives`.
std::string plan_as_json(const Plan& plan, const std::optional<Choice>& choice = {});

// The chosen keys, below a comment with the plan's text and a table of the layouts.
std::string choice_as_yaml(const Plan& plan, const Choice& choice);

}  // namespace lockstep
