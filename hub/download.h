#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "hub/hub_api.h"

namespace lockstep {

// Makes `blob` the file's content, checked by size and hash. What an earlier try left in
// `blob`.incomplete is kept. The caller holds the blob's lock. Progress goes straight to standard
// error, because any one rank of a node may be the one that downloads.
void download_blob(HubApi& api, const std::string& commit, const HubFile& file,
                   const std::filesystem::path& blob, std::string_view repo);

// Calls `attempt` until it does not throw Unreachable, with growing pauses, a few times at most.
void with_retries(const std::function<void()>& attempt);

}  // namespace lockstep
