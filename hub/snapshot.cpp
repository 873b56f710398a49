#include "hub/snapshot.h"

#include <algorithm>
#include <utility>

#include "core/file.h"
#include "core/output.h"
#include "hub/download.h"
#include "hub/environment.h"

namespace lockstep {

namespace fs = std::filesystem;

Snapshot::Snapshot(const HubName& name) : name_(name), cache_(name) {
  if (is_commit(name_.revision) && use_cached_listing()) return;
  if (hub_is_offline()) {
    if (use_cache()) return;
    refuse("{} is not in the cache at {}, and HF_HUB_OFFLINE forbids downloads", name_.text(),
           hub_cache_folder().string());
  }
  try {
    ask_hub();
  } catch (const Unreachable& error) {
    if (!use_cache()) {
      fail(
          "cannot reach the hub ({}), and {} is not in the cache at {}. On a machine that is "
          "offline, copy that folder from one that has it",
          error.what(), name_.text(), hub_cache_folder().string());
    }
    tell_user(fmt::format("cannot reach the hub ({}); using the cached {}@{}", error.what(),
                          name_.repo, commit()));
  } catch (const RepoNotVisible& error) {
    // A job often lacks the token with which its files were downloaded.
    if (!use_cache()) throw;
    tell_user(fmt::format("{}; using the cached {}@{}", error.what(), name_.repo, commit()));
  }
}

HubApi& Snapshot::api() { return api_ ? *api_ : api_.emplace(name_); }

void Snapshot::ask_hub() {
  const auto asked_before = cache_.time_of(name_.revision);
  const std::optional<File> lock = cache_.lock("listing");
  // Another rank asked while this one waited.
  const bool is_fresh = is_commit(name_.revision) || cache_.time_of(name_.revision) != asked_before;
  if (is_fresh && use_cached_listing()) return;
  const auto ask = [&] { listing_ = api().list(); };
  // With a copy to fall back on, a machine without a network should not be kept waiting.
  asked_before ? ask() : with_retries(ask);
  if (lock) cache_.remember(name_.revision, listing_);
}

bool Snapshot::use_cached_listing() {
  const std::optional<std::string> cached = cache_.commit_of(name_.revision);
  std::optional<HubListing> listing = cached ? cache_.listing(*cached) : std::nullopt;
  if (listing) listing_ = std::move(*listing);
  return listing.has_value();
}

bool Snapshot::use_cache() {
  only_cache_ = true;
  if (use_cached_listing()) return true;
  const std::optional<std::string> cached = cache_.commit_of(name_.revision);
  std::optional<HubListing> listing = cached ? cache_.listing_of_snapshot(*cached) : std::nullopt;
  if (listing) listing_ = std::move(*listing);
  lists_all_files_ = false;
  return listing.has_value();
}

bool Snapshot::has(const std::string& file) const {
  return std::ranges::find(listing_.files, file) != listing_.files.end();
}

void Snapshot::fetch_if_possible(const std::string& file) {
  if (only_cache_ || hub_is_offline()) return;
  try {
    fetch(file);
  } catch (const Error& error) {
    tell_user(fmt::format("going on without {}: {}", file, error.what()));
    only_cache_ = true;
  }
}

void Snapshot::fetch(const std::string& file) {
  if (path_exists(folder() / file)) return;
  if (hub_is_offline()) {
    refuse("{} of {} is not in the cache at {}, and HF_HUB_OFFLINE forbids downloads", file,
           name_.repo, hub_cache_folder().string());
  }
  // So that the ranks that wait here make no request at all.
  const std::optional<File> turn = cache_.lock("files");
  if (path_exists(folder() / file)) return;
  if (!turn) {
    refuse("{} of {} is not in the cache at {}, which is read-only; HF_HOME names another", file,
           name_.repo, hub_cache_folder().string());
  }
  try {
    HubFile remote;
    with_retries([&] { remote = api().describe(commit(), file); });
    const std::optional<File> lock = cache_.lock(remote.hash);
    const fs::path blob = cache_.blob(remote);
    std::error_code absent;
    if (std::cmp_not_equal(fs::file_size(blob, absent), remote.size)) {
      download_blob(api(), commit(), remote, blob, name_.repo);
    }
    cache_.link(commit(), remote);
  } catch (const Unreachable& error) {
    fail("cannot download {} of {} ({}); the same command goes on from where this stopped", file,
         name_.repo, error.what());
  }
}

}  // namespace lockstep
