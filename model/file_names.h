#pragma once

#include <string>

#include "model/family.h"

namespace lockstep {

// From Lockstep's names to those of transformers and PEFT.
class FileNames {
 public:
  explicit FileNames(const ModelShape& shape) : renames_(family_of(shape).renames) {}

  std::string of(std::string name) const;
  // "transformer.h.0.ln_1" for "model.layers.0.input_layernorm.weight".
  std::string module_of(const std::string& parameter) const;

 private:
  Renames renames_;
};

// As in PEFT, a name chooses every module that ends with it.
inline bool names_module(const std::string& name, const std::string& module) {
  return module == name || module.ends_with('.' + name);
}

}  // namespace lockstep
