#include "checkpoint/saver.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "job/agreement.h"

namespace lockstep {
namespace {

template <typename T>
bool is_ready(const std::future<T>& work) {
  return work.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
}

// Whole rows are consecutive in the whole parameter too, and are stored as that.
ShardPart part_for(const std::string& state, const ParameterShard& shard) {
  const Parameter& parameter = *shard.parameter;
  ShardPart part{state, parameter.name, parameter.shape, shard.first, shard.values.size()};
  if (parameter.slice.axis == 0) {
    part.first += parameter.slice.first * (parameter.whole_size() / parameter.shape.front());
  } else if (parameter.size() != parameter.whole_size()) {
    require(parameter.shape.size() == 2, "{} is split, and is no matrix", parameter.name);
    part.columns = {parameter.slice.first, parameter.slice.count};
  }
  return part;
}

void write_tokenizer(const std::filesystem::path& checkpoint, const TokenFacts& tokens) {
  if (tokens.files.empty()) return;
  make_folders(checkpoint / kTokenizerFolder);
  for (const auto& [name, contents] : tokens.files) {
    replace_file(checkpoint / kTokenizerFolder / name, contents);
  }
}

}  // namespace

Saver::Saver(RunFolder& folder, const CheckpointOptions& options, double timeout_seconds,
             World& world, Device& device, const StateShards& shards)
    : folder_(folder),
      options_(options),
      timeout_seconds_(timeout_seconds),
      world_(world),
      device_(device),
      catalog_(folder.held()),
      plan_{.file = shard_name(world.rank())},
      starts_{0} {
  for (const auto& [state, list] : by_state(shards)) {
    for (const ParameterShard& shard : list) {
      if (shard.values.size() == 0) continue;
      plan_.parts.push_back(part_for(state, shard));
      sources_.push_back(shard.values);
      starts_.push_back(starts_.back() + shard.values.size());
    }
  }
}

// A job that is failing should not wait for a shard that nobody will commit.
Saver::~Saver() { cancelled_ = true; }

void Saver::save_in_background(Manifest manifest) {
  const Clock::time_point asked = Clock::now();
  open(std::move(manifest));
  const float* staged = copy_to_staging();
  world_.barrier();  // the slowest rank's copy holds them all
  held_seconds_ = seconds_since(asked);
  writing_ = std::async(std::launch::async, [this, staged] {
    return write([&](size_t part, int64_t start, int64_t count) {
      require(!cancelled_, "the job is ending");
      advanced_ = true;
      return std::span(staged + starts_[part] + start, count);
    });
  });
}

void Saver::save_now(Manifest manifest) {
  open(std::move(manifest));
  writing_ = std::async(std::launch::deferred, [this] {
    std::vector<float> block;
    return write([&](size_t part, int64_t start, int64_t count) {
      world_.heartbeat();
      block.resize(count);
      download_now(device_, sources_[part].flat_range(start, count), block.data());
      return std::span<const float>(block);
    });
  });
  agree_and_commit();
  held_seconds_ = seconds_since(began_);
  finish();
  held_seconds_ = last_seconds_ = seconds_since(began_);
}

void Saver::poll() {
  if (writing_.valid()) {
    const auto votes = world_.all_gather(is_ready(writing_) ? "written" : "");
    if (std::find(votes.begin(), votes.end(), "") == votes.end()) agree_and_commit();
  } else if (committing_.valid()) {
    if (!world_.from_root(is_ready(committing_) ? "committed" : "").empty()) report_commit();
  }
}

void Saver::finish() {
  if (writing_.valid()) agree_and_commit();
  if (committing_.valid()) report_commit();
}

void Saver::open(Manifest manifest) {
  finish();
  manifest_ = std::move(manifest);
  step_ = manifest_.progress.counters.step;
  began_ = Clock::now();
}

bool Saver::reserve_staging() {
  const int64_t bytes = staging_bytes();
  try {
    if (bytes > 0) {
      staging_ = {static_cast<float*>(device_.allocate(bytes, Place::host)),
                  [this, bytes](float* memory) { device_.release(memory, bytes, Place::host); }};
    }
  } catch (const OutOfMemory&) {
    staging_.reset();
  }
  if (!first_error(world_, bytes > 0 && !staging_ ? "refused" : "").empty()) {
    staging_.reset();
    return false;
  }
  // The first touch of fresh pages costs many times what a copy does.
  touching_ =
      std::async(std::launch::async, [this] { std::fill_n(staging_.get(), starts_.back(), 0.0F); });
  return true;
}

void Saver::release_staging() {
  finish();
  if (touching_.valid()) touching_.get();
  staging_.reset();
}

float* Saver::copy_to_staging() {
  if (touching_.valid()) touching_.get();
  const int64_t elements = starts_.back();
  const View staging{staging_.get(), DType::fp32, 1, elements, elements, Place::host};
  device_.wait(Stream::download, device_.record(Stream::compute));  // the step's update
  for (size_t part = 0; part < sources_.size(); ++part) {
    const View& source = sources_[part];
    device_.copy(source, staging.flat_range(starts_[part], source.size()), Stream::download);
  }
  // The writer's thread may not ask the device, and the next update may be the host's own.
  device_.record(Stream::download)->block_host();
  return staging_.get();
}

Saver::Written Saver::write(const BlockSource& blocks) const {
  folder_.require_held();
  const std::filesystem::path partial = catalog_.partial_path_of(step_);
  make_folders(partial);
  Shard shard = write_shard(partial, plan_, blocks);
  return {std::move(shard), seconds_since(began_)};
}

// Only a thread that gets on counts as at work, so that a hung disk ends the job.
template <typename T>
void Saver::await(const std::future<T>& work) {
  Clock::time_point last_advance = Clock::now();
  while (work.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout) {
    if (advanced_.exchange(false)) last_advance = Clock::now();
    require(seconds_since(last_advance) < timeout_seconds_,
            "saving step {} failed: rank {} could write nothing to {} for {:g} s "
            "(parallel.timeout_seconds). No good checkpoint was lost",
            step_, world_.rank(), folder_.path().string(), timeout_seconds_);
    world_.heartbeat();
  }
}

void Saver::agree_and_commit() {
  await(writing_);
  std::string mine;
  on_all_or_give_up([&] {
    const Written written = writing_.get();
    last_seconds_ = written.seconds;
    mine = shard_text(written.shard);
  });
  std::vector<std::string> shards = world_.all_gather(mine);
  if (!world_.is_root()) {
    committing_ = std::async(std::launch::deferred, [] {});
    return;
  }
  committing_ = std::async(std::launch::async, [this, shards = std::move(shards)] {
    for (const std::string& shard : shards) manifest_.shards.push_back(parse_shard(shard));
    folder_.require_held();
    const std::filesystem::path partial = catalog_.partial_path_of(step_);
    write_tokenizer(partial, manifest_.tokens);
    replace_file(partial / kManifestName, manifest_text(manifest_));
    folder_.sync_metrics();  // or a crash could leave a checkpoint ahead of its metrics
    rename_durably(partial, catalog_.path_of(step_));
    catalog_.prune(options_, manifest_.progress.spike_steps);
  });
}

void Saver::report_commit() {
  await(committing_);
  on_all_or_give_up([&] { committing_.get(); });
  int64_t bytes = 0;
  for (const Shard& shard : manifest_.shards) bytes += shard.bytes;
  folder_.event(step_, "checkpoint",
                {{"path", catalog_.path_of(step_).lexically_relative(folder_.held()).string()},
                 {"bytes", bytes},
                 {"held_seconds", held_seconds_},
                 {"write_seconds", last_seconds_}});
}

void Saver::on_all_or_give_up(const std::function<void()>& work) const {
  std::string cause;
  try {
    work();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  cause = first_error(world_, cause);
  if (cause.empty()) return;
  run_collectively(world_, [this] { folder_.require_held(); });
  // The disk may be full. The next launch removes whatever this cannot.
  std::error_code ignored;
  if (world_.is_root()) std::filesystem::remove_all(catalog_.partial_path_of(step_), ignored);
  world_.barrier();
  fail("saving step {} failed: {}. No good checkpoint was lost; mend that and launch again", step_,
       cause);
}

}  // namespace lockstep
