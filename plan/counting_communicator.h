#pragma once

#include "parallel/mesh.h"
#include "plan/hardware.h"

namespace lockstep {

// Connects a mesh to nobody. Its communicators hold tensors for as long as real ones would, and add
// the time of each transfer to `work`; the mesh itself counts the bytes.
Connect connect_to_nobody(const MeshLayout& layout, const Hardware& hardware, Device& device,
                          Work& work);

}  // namespace lockstep
