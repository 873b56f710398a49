#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "model/options.h"

namespace lockstep {

enum class ObjectiveKind : uint8_t { lm, distill, dpo };

struct DistillOptions {
  // forward is KL(teacher || student).
  enum class Direction : uint8_t { forward, reverse };

  std::optional<std::filesystem::path> teacher;  // a MODEL
  std::optional<ModelShape> teacher_shape;       // none if a run has outlived its teacher
  Direction direction = Direction::forward;
  double temperature = 1;
  double weight = 1;  // of temperature^2 * KL; the cross-entropy gets the rest
};

struct DpoOptions {
  double beta = 0.1;
};

}  // namespace lockstep
