#pragma once

#include <memory>

#include "core/device.h"

namespace lockstep::cpu {

std::shared_ptr<Device> make_device(int threads);

}  // namespace lockstep::cpu
