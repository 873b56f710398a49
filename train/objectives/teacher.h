#pragma once

#include <string>

#include "checkpoint/stored_model.h"
#include "config/config.h"

// The model of distill.teacher.
namespace lockstep {

// With the student's count of rows. Refuses if the teacher was not there when the config was read.
const ModelShape& teacher_shape(const Config& config);

// Refuses a teacher whose ids mean other tokens than the run's.
StoredModel open_teacher(const Config& config, const Notify& notify);

// Tells teachers apart by their shape and the first values of every tensor, which any further
// training changes.
std::string teacher_fingerprint(const StoredModel& teacher);

}  // namespace lockstep
