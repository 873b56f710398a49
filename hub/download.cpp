#include "hub/download.h"

#include <openssl/evp.h>

#include <array>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "core/clock.h"
#include "core/file.h"
#include "core/output.h"
#include "core/progress.h"
#include "core/text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kMostTries = 4;
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr int64_t kQuietBytes = int64_t{1} << 20;
constexpr double kSecondsBetweenLines = 5;

bool has_hash(const fs::path& path, const HubFile& expected) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  const auto check = [](int result) { require(result == 1, "OpenSSL cannot compute a hash"); };
  const bool is_git_blob = expected.hash.size() == 40;
  check(context ? EVP_DigestInit_ex(context.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr)
                : 0);
  if (is_git_blob) {
    const std::string header = fmt::format("blob {}", expected.size);
    check(EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1));
  }
  File file = File::open(path);
  std::vector<std::byte> block(size_t{1} << 20);
  while (const int64_t count = file.read(block)) {
    check(EVP_DigestUpdate(context.get(), block.data(), count));
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(context.get(), digest.data(), &length));
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest.at(i));
  return hex == expected.hash;
}

class Download {
 public:
  Download(HubApi& api, const std::string& commit, const HubFile& file, const fs::path& partial,
           std::string_view repo)
      : api_(api),
        commit_(commit),
        file_(file),
        title_(fmt::format("{} of {}", file.name, repo)),
        partial_(File::update(partial)),
        have_(partial_.size()) {
    if (have_ > file_.size) start_over();
  }

  void run() {
    const auto free = static_cast<int64_t>(fs::space(partial_.path()).available);
    require(free >= file_.size - have_, "{} needs {} in {}, which has {} free; HF_HOME moves it",
            title_, format_bytes(file_.size - have_), partial_.path().parent_path().string(),
            format_bytes(free));
    if (file_.size > kQuietBytes) {
      tell_user(fmt::format("downloading {} ({}){}", title_, format_bytes(file_.size),
                            have_ > 0 ? ", going on after " + format_bytes(have_) : ""));
    }
    // The second try starts from nothing, since the damage may be in what an earlier one left.
    for (int tries = 0; tries < 2; ++tries) {
      receive_all();
      if (has_hash(partial_.path(), file_)) return partial_.sync();
      start_over();
    }
    remove_path(partial_.path());
    fail("{} does not have the hash that the hub gives for it, in two downloads", title_);
  }

 private:
  void start_over() {
    partial_.resize(0);
    have_ = 0;
  }

  // A try that gets further than any before it does not count as a failure.
  void receive_all() {
    while (have_ < file_.size) {
      const int64_t furthest = have_;
      with_retries([&] {
        try {
          receive_rest();
        } catch (const Unreachable&) {
          if (have_ <= furthest) throw;
        }
      });
    }
  }

  void receive_rest() {
    bool begun = false;
    api_.get(commit_, file_.name, have_, [&](const HttpResponse& response, std::string_view bytes) {
      if (!std::exchange(begun, true)) {
        if (response.status != 206) start_over();
        partial_.seek(have_);
      }
      if (have_ + std::ssize(bytes) > file_.size) {
        start_over();
        fail("{} is longer than the size that the hub gives for it, {} bytes", title_, file_.size);
      }
      partial_.write(bytes);
      have_ += std::ssize(bytes);
      show_progress(std::ssize(bytes));
    });
    if (have_ < file_.size) {
      throw Unreachable(
          fmt::format("{} ended after {} bytes of its size, {}", title_, have_, file_.size));
    }
  }

  void show_progress(int64_t received) {
    since_line_ += received;
    const double seconds = seconds_since(last_line_);
    if (seconds < kSecondsBetweenLines) return;
    const double rate = static_cast<double>(std::exchange(since_line_, 0)) / seconds;
    last_line_ = Clock::now();
    tell_user(fmt::format("downloading {}: {}% at {}/s, {:.0f} s left", title_,
                          100 * have_ / file_.size, format_bytes(static_cast<int64_t>(rate)),
                          static_cast<double>(file_.size - have_) / rate));
  }

  HubApi& api_;
  const std::string& commit_;
  const HubFile& file_;
  std::string title_;
  File partial_;
  int64_t have_;
  int64_t since_line_ = 0;
  Clock::time_point last_line_ = Clock::now();
};

}  // namespace

void download_blob(HubApi& api, const std::string& commit, const HubFile& file,
                   const fs::path& blob, std::string_view repo) {
  const fs::path partial = blob.string() + ".incomplete";
  make_folders(blob.parent_path());
  Download(api, commit, file, partial, repo).run();
  rename_durably(partial, blob);
}

void with_retries(const std::function<void()>& attempt) {
  auto pause = kFirstPause;
  for (int tries = 1;; ++tries, pause *= 3) {
    try {
      return attempt();
    } catch (const Unreachable&) {
      if (tries == kMostTries) throw;
    }
    note_progress();
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace lockstep
