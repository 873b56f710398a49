#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <functional>
#include <string>

#include "data/cache/cache_files.h"
#include "data/cache/eviction.h"
#include "data/cache/token_cache.h"
#include "tests/data/reading_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

constexpr uid_t kOtherUser = 65534;

class CacheUpkeep : public Reading {
 protected:
  CacheUpkeep() {
    set_mode(folder.path(), 0755);
    set_mode(cache.path(), 0755);
  }
  ~CacheUpkeep() override { umask(usual_umask_); }

  static void set_mode(const fs::path& path, mode_t mode) {
    fs::permissions(path, static_cast<fs::perms>(mode));
  }

  static std::string mode_of(const fs::path& path) {
    return fmt::format("{:o}", static_cast<mode_t>(fs::status(path).permissions()));
  }

  static void set_last_use(const fs::path& path, int days_ago) {
    const timespec then{.tv_sec = std::time(nullptr) - time_t{days_ago} * 24 * 3600};
    ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), std::array{then, then}.data(), 0), 0);
  }

  fs::path store_of(const std::string& pattern) { return read_pattern(pattern).store().name(); }

  // A store of 200 kB and a little.
  fs::path cached(char letter, int days_ago) {
    fs::path store =
        read(letter + std::string(".txt"), std::string(100'000, letter)).store().name();
    set_last_use(store, days_ago);
    return store;
  }

  static bool holds_in_child(const std::function<bool()>& check) {
    const pid_t child = fork();
    if (child == 0) {
      try {
        _exit(check() ? 0 : 1);
      } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        _exit(2);
      }
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

 private:
  mode_t usual_umask_ = umask(022);
};

// For what depends on other users' way to the scratch folders.
class CacheReaders : public CacheUpkeep {
 protected:
  void SetUp() override {
    if (!read_access_of(std::array{folder.path()}).everyone) {
      GTEST_SKIP() << "the temporary folder is not open to all users";
    }
  }
};

TEST_F(CacheReaders, AreThoseOfTheSourceAndOfItsFolders) {
  struct Case {
    mode_t file, parent;
    std::string store;
  };
  int number = 0;
  for (const Case& given :
       {Case{0644, 0755, "644"}, Case{0666, 0711, "644"}, Case{0600, 0755, "600"},
        Case{0640, 0755, "640"}, Case{0644, 0700, "600"}, Case{0644, 0750, "640"},
        Case{0604, 0755, "600"}}) {
    const std::string name = fmt::format("{}/deep/a.txt", ++number);
    set_mode(folder.write(name, name), given.file);
    set_mode(folder / std::to_string(number), given.parent);
    EXPECT_EQ(mode_of(store_of(name)), given.store) << name;
    EXPECT_EQ(mode_of(source_note_of(store_of(name))), "600");
  }
  EXPECT_EQ(mode_of(store_of("[13]/deep/a.txt")), "600") << "one private file among several";
  fs::create_symlink(folder.write("5/b.txt", "linked"), folder / "link.txt");
  EXPECT_EQ(mode_of(store_of("link.txt")), "600");
  umask(077);
  set_mode(folder.write("c.txt", "open"), 0644);
  EXPECT_EQ(mode_of(store_of("c.txt")), "600");
}

TEST_F(CacheReaders, BecomeFewerWithThoseOfTheSource) {
  const fs::path source = folder.write("a.txt", "text");
  ASSERT_EQ(mode_of(store_of("a.txt")), "644");
  set_mode(source, 0600);
  EXPECT_EQ(mode_of(store_of("a.txt")), "600");
}

TEST_F(CacheReaders, OfAStoreOfUnknownSourceAreNoneUntilItIsUsed) {
  const fs::path old = cached('a', 1);
  fs::remove(source_note_of(old));
  cached('b', 0);
  EXPECT_EQ(mode_of(old), "600");
  notices.clear();
  EXPECT_EQ(mode_of(store_of("a.txt")), "644");
  EXPECT_THAT(notices, Not(HasSubstr("tokenized")));
}

TEST_F(CacheReaders, AreTheSourcesGroupAndNotTheUsers) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give files to any group";
  const fs::path source = folder.write("team/a.txt", "text");
  ASSERT_EQ(chown(source.c_str(), 0, 4321), 0);
  set_mode(source, 0640);
  struct stat store {};
  ASSERT_EQ(stat(store_of("team/a.txt").c_str(), &store), 0);
  EXPECT_EQ(store.st_gid, 4321);
  EXPECT_EQ(store.st_mode & 0777, 0640);
  set_mode(folder / "team", 0750);
  EXPECT_EQ(mode_of(store_of("team/a.txt")), "600") << "the folder is another group's";
}

TEST_F(CacheReaders, WhoCannotReadAStoreKeepTheirOwnBesideIt) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  set_mode(folder.write("mine.txt", "the same text"), 0600);
  folder.write("theirs.txt", "the same text");
  const fs::path mine = store_of("mine.txt");
  for (const fs::path& shared : {cache.path(), cache / "work"}) set_mode(shared, 01777);
  EXPECT_TRUE(holds_in_child([&] {
    if (setuid(kOtherUser) != 0 || store_of("theirs.txt") == mine) return false;
    notices.clear();
    store_of("theirs.txt");
    return notices.find("tokenized") == std::string::npos && evict(cache.path(), {}).size() == 1;
  }));
  EXPECT_EQ(mode_of(mine), "600");
}

TEST_F(CacheUpkeep, WhatIsBeingWrittenAndTheDefaultFolderArePrivate) {
  const Notify quiet = [](std::string_view) {};
  EXPECT_EQ(mode_of(TokenCache(options, quiet).begin_store().path()), "600");
  const fs::path usual = cache_folder({}).parent_path();
  setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
  EXPECT_EQ(mode_of(TokenCache({}, quiet).folder()), "700");
  setenv("XDG_CACHE_HOME", usual.c_str(), 1);
}

TEST_F(CacheUpkeep, TheBoundEvictsTheLeastRecentlyUsedThatNoJobHolds) {
  const fs::path held = cached('a', 9);
  const Source job = read_pattern("a.txt");
  set_last_use(held, 9);
  const fs::path used_again = cached('b', 8);
  const fs::path oldest = cached('c', 7);
  const fs::path newer = cached('d', 6);
  const fs::path users_own = cache.write("notes.tokens", std::string(900'000, 'x'));
  read_pattern("b.txt");
  options.cache_max_gb = 900e-6;
  const fs::path newest = cached('e', 0);
  for (const fs::path& kept : {held, used_again, newer, newest, users_own}) {
    EXPECT_TRUE(fs::exists(kept)) << kept;
  }
  EXPECT_FALSE(fs::exists(oldest) || fs::exists(source_note_of(oldest)));
  EXPECT_THAT(notices, HasSubstr("of tokens that no job uses"));
}

TEST_F(CacheUpkeep, AStoreMayBeLargerThanTheBound) {
  options.cache_max_gb = 1e-9;
  const Source source = read("a.txt", "text");
  EXPECT_TRUE(fs::exists(source.store().name()));
}

TEST_F(CacheUpkeep, WithoutASetBoundStaleStoresGoOnceTheCacheIsLarge) {
  const fs::path stale = cached('a', 31);
  const fs::path fresh = cached('b', 29);
  cached('c', 0);
  ASSERT_TRUE(fs::exists(stale));
  // It has holes, and so takes no room.
  const fs::path large = cache.write(std::string(32, 'f') + ".tokens", "");
  fs::resize_file(large, 20'000'000'000);
  set_last_use(large, 28);
  EXPECT_EQ(enforce_bound(cache.path(), {}).at(0).path, stale);
  const auto free_bytes = static_cast<int64_t>(fs::space(cache.path()).available);
  if (free_bytes > 30'000'000'000) {
    EXPECT_TRUE(fs::exists(fresh));
  }
}

TEST_F(CacheUpkeep, WithoutASetBoundTheCacheLeavesAsMuchFreeAsItTakes) {
  const fs::path large = cache.write(std::string(32, 'f') + ".tokens", "");
  std::error_code error;
  fs::resize_file(large, 2 * fs::space(cache.path()).available, error);
  if (error) GTEST_SKIP() << "no file here can be so large: " << error.message();
  set_last_use(large, 1);
  EXPECT_TRUE(fs::exists(cached('a', 0)));
  EXPECT_FALSE(fs::exists(large));
}

TEST_F(CacheUpkeep, SourcesMayOutnumberTheHardLimitOfOpenFilesAndStayHeld) {
  constexpr int kSources = 100;
  for (int i = 0; i < kSources; ++i) {
    options.train.push_back({folder.write(fmt::format("{}.txt", i), std::to_string(i))});
  }
  EXPECT_TRUE(holds_in_child([&] {
    const rlimit low{48, 48};
    if (setrlimit(RLIMIT_NOFILE, &low) != 0) return false;
    read_all();
    const Corpus corpus = read_all();
    if (!evict(cache.path(), {}).empty()) return false;
    fs::remove_all(cache.path());
    for (int i = 0; i < kSources; ++i) {
      if (texts_of(corpus.at(i)).at(0) != fmt::format("1:{}$", i)) return false;
    }
    return true;
  }));
}

}  // namespace
}  // namespace lockstep::testing
