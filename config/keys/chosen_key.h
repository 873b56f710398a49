#pragma once

#include <string>
#include <utility>

#include "config/value_kinds.h"

namespace lockstep {

// A number, or auto to let the planner choose one at each launch. Auto leaves `value` as it is.
inline Key chosen_key(std::string name, int64_t& value, bool& chooses,
                      const ValueKind<int64_t>& kind) {
  const ValueKind<std::optional<int64_t>> either = or_auto(kind);
  return {std::move(name),
          [&value, &chooses, read = either.read](const Setting& setting) {
            const std::optional<int64_t> given = read(setting);
            chooses = !given;
            value = given.value_or(value);
          },
          [&value, &chooses, write = either.write] {
            return write(chooses ? std::nullopt : std::optional(value));
          }};
}

}  // namespace lockstep
