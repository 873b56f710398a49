#pragma once

#include <filesystem>

namespace lockstep {

// The first release wrote monitor.alert_command, which often holds a secret, into config.yaml,
// run.json and every manifest. This takes it out of each in one step. A file that cannot be read
// stays as it is.
void erase_stored_command(const std::filesystem::path& run_folder);

}  // namespace lockstep
