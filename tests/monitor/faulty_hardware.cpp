// Makes rank FAULTY_RANK of a CPU job misbehave: one element of each gradient that it makes in step
// FAULTY_STEP of the launch becomes FAULTY_VALUE.
#include <cstdlib>

#include "autograd/weight.h"
#include "data/loader.h"

namespace lockstep::testing {
namespace {

int64_t steps_drawn = 0;

double variable(const char* name, double otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::strtod(text, nullptr);
}

bool is_faulty() { return variable("OMPI_COMM_WORLD_RANK", 0) == variable("FAULTY_RANK", -1); }

}  // namespace

LoadedStep real_next(DataLoader*) asm("__real__ZN8lockstep10DataLoader4nextEv");
LoadedStep faulty_next(DataLoader*) asm("__wrap__ZN8lockstep10DataLoader4nextEv");
Tensor real_gradients(WeightBuffer*,
                      int64_t) asm("__real__ZN8lockstep12WeightBuffer16detach_gradientsEl");
Tensor faulty_gradients(WeightBuffer*,
                        int64_t) asm("__wrap__ZN8lockstep12WeightBuffer16detach_gradientsEl");

LoadedStep faulty_next(DataLoader* loader) {
  ++steps_drawn;
  return real_next(loader);
}

Tensor faulty_gradients(WeightBuffer* buffer, int64_t expected) {
  Tensor gradients = real_gradients(buffer, expected);
  if (is_faulty() && static_cast<double>(steps_drawn) == variable("FAULTY_STEP", -1)) {
    gradients.as<float>()[expected - 1] = static_cast<float>(variable("FAULTY_VALUE", 100));
  }
  return gradients;
}

}  // namespace lockstep::testing
