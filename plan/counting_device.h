#pragma once

#include <cstdint>
#include <memory>

#include "core/device.h"
#include "plan/hardware.h"

namespace lockstep {

// Its own memory is addresses with nothing behind them, and whatever the host reads back from it is
// zero. It throws OutOfMemory past `limit` bytes, which on a CPU counts host memory too.
std::shared_ptr<Device> make_counting_device(const Hardware& hardware, int64_t limit, Work& work);

}  // namespace lockstep
