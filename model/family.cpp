#include "model/family.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {

#define FAMILY(name) Family name##_family();
#include "model/family_list.inc"
#undef FAMILY

std::span<const Family> families() {
  static const std::vector<Family> all = {
#define FAMILY(name) name##_family(),
#include "model/family_list.inc"
#undef FAMILY
  };
  return all;
}

const Family* find_family(std::string_view name) {
  const auto found = std::ranges::find(families(), name, &Family::name);
  return found == families().end() ? nullptr : &*found;
}

const Family& family_of(const ModelShape& shape) {
  const Family* family = find_family(shape.family);
  if (family == nullptr) fail("there is no model family {}", shape.family);
  return *family;
}

}  // namespace lockstep
