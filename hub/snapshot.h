#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/hub_api.h"
#include "hub/repo_cache.h"

namespace lockstep {

// One commit of a repository, whose files come into the cache as they are asked for. Processes that
// share the cache download each file once between them. A commit that is named and cached needs no
// network, and without one a branch stands for the commit that it last had.
class Snapshot {
 public:
  explicit Snapshot(const HubName& name);

  std::filesystem::path folder() const { return cache_.snapshot(listing_.commit); }
  const std::string& commit() const { return listing_.commit; }
  const std::vector<std::string>& files() const { return listing_.files; }
  bool has(const std::string& file) const;
  // False if files() are only what another program left in the cache, and the hub is out of reach.
  bool lists_all_files() const { return lists_all_files_; }

  void fetch(const std::string& file);
  // For a file that the work can do without.
  void fetch_if_possible(const std::string& file);

 private:
  HubApi& api();
  void ask_hub();
  bool use_cached_listing();
  bool use_cache();

  HubName name_;
  RepoCache cache_;
  std::optional<HubApi> api_;
  HubListing listing_;
  bool lists_all_files_ = true;
  bool only_cache_ = false;
};

}  // namespace lockstep
