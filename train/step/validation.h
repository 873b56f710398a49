#pragma once

#include "data/loader.h"
#include "monitor/logs/run_folder.h"
#include "train/step/trainer.h"

namespace lockstep {

// Collective: adds to a step's metrics the loss over all validation data, the objective's other
// metrics, and each source's loss.
void validate(Trainer& trainer, const DataLoader& data, StepMetrics& metrics);

}  // namespace lockstep
