#include <fmt/format.h>
#include <lockstep/lockstep.h>

#include <atomic>
#include <exception>
#include <nlohmann/json.hpp>
#include <sstream>

#include "api/host_process.h"
#include "core/clock.h"
#include "core/file.h"
#include "core/output.h"
#include "job/agreement.h"
#include "job/slurm.h"
#include "launch/command.h"
#include "launch/config/load_config.h"
#include "launch/versions/versions.h"
#include "monitor/logs/run_files.h"
#include "plan/launch_planner.h"
#include "train/loop/train.h"

namespace lockstep {
namespace {

constexpr int64_t kMostSummaryBytes = 1 << 20;

// Options pass as the command's own arguments, so that they are checked in one place.
Invocation invocation_of(const Command& command, const std::filesystem::path& model,
                         const std::vector<std::string>& overrides, World& world) {
  Invocation call{{}, world, Clock::now(), tell_user};
  for (const Argument& argument : command.arguments) call.values[argument.name] = {};
  call.values.at("MODEL") = {model.string()};
  call.values.at("--set") = overrides;
  return call;
}

void add_sample_flags(const SampleOptions& options, Invocation& call) {
  const auto set = [&](const char* flag, const auto& value) {
    call.values.at(flag) = {fmt::format("{}", value)};
  };
  set("--max-tokens", options.max_tokens);
  set("--temperature", options.temperature);
  set("--top-k", options.top_k);
  set("--top-p", options.top_p);
  set("--samples", options.samples);
  set("--json", true);
  if (options.seed) set("--seed", *options.seed);
  if (options.chat) set("--chat", true);
  if (options.system) set("--system", *options.system);
  if (options.ignore_eos) set("--ignore-eos", true);
  call.values.at("--stop") = options.stop;
}

std::vector<TextSample> samples_in(const std::string& json_lines) {
  std::vector<TextSample> samples;
  std::istringstream lines(json_lines);
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json sample = nlohmann::json::parse(line);
    samples.push_back({sample.at("text").get<std::string>(),
                       sample.at("ids").get<std::vector<int32_t>>(),
                       sample.at("finish").get<std::string>()});
  }
  return samples;
}

Fields stored_summary(const Config& config, World& world) {
  return Fields(
      on_root(world, [&] { return read_file(config.run.dir / kRunSummary, kMostSummaryBytes); }));
}

}  // namespace

std::string_view v1::version() { return own_version(); }

struct RunConfig::State {
  Config config;
};

RunConfig::RunConfig(const std::filesystem::path& file_or_run,
                     const std::vector<std::string>& overrides)
    : state_(with_public_errors(
          [&] { return std::make_shared<State>(State{load_config(file_or_run, overrides)}); })) {}

std::filesystem::path RunConfig::run_dir() const { return state_->config.run.dir; }

Fields RunConfig::values() const {
  std::string members;
  for (const auto& [key, json] : state_->config.values) {
    members += fmt::format("{}\"{}\":{}", members.empty() ? "" : ",", key, json);
  }
  return Fields('{' + members + '}');
}

std::string RunConfig::yaml() const { return state_->config.yaml; }

struct Job::State {
  // An exception on one of several ranks would leave the others waiting, so there abort() ends
  // them all. On a lone rank it throws.
  template <typename Work>
  auto collectively(const Work& work) {
    try {
      const HostSettings restored;
      return work();
    } catch (const Failure&) {
      throw;
    } catch (const std::exception& error) {
      abort_with(*world, cause_of(error));
    }
  }

  std::unique_ptr<World> world = join_world_as_guest();
  std::atomic<bool> stop_requested = false;
  int exceptions_before = std::uncaught_exceptions();
};

Job::Job() : state_(with_public_errors([] { return std::make_unique<State>(); })) {}

Job::~Job() {
  // The others may be anywhere. This rank's exit without MPI_Finalize makes the launcher end them,
  // once the exception has reached whoever reports it.
  if (std::uncaught_exceptions() > state_->exceptions_before) return;
  World& world = *state_->world;
  try {
    world.set_timeout(kIdleRankSeconds);
    world.finish();
  } catch (const std::exception& error) {
    abort_with(world, cause_of(error));
  }
}

int Job::rank() const { return state_->world->rank(); }

int Job::ranks() const { return state_->world->size(); }

void Job::request_stop() { state_->stop_requested = true; }

TrainingResult Job::train(const RunConfig& config, const TrainingHooks& hooks) {
  // However the call ends, a request to stop does not outlive it.
  const auto forget = [](State* state) { state->stop_requested = false; };
  const std::unique_ptr<State, decltype(forget)> at_exit(state_.get(), forget);
  std::exception_ptr thrown_by_hook;
  const StepListener listener = [&](const std::string& metrics) {
    try {
      if (hooks.on_step && !thrown_by_hook) hooks.on_step(Fields(metrics));
    } catch (...) {
      thrown_by_hook = std::current_exception();
    }
    return thrown_by_hook || state_->stop_requested;
  };
  TrainingResult result = state_->collectively([&]() -> TrainingResult {
    World& world = *state_->world;
    const Config& settings = config.state_->config;
    ignore_file_size_signal();
    check_slurm_tasks(world);
    if (lockstep::train(settings, launch_planner(), world, Clock::now(), listener) ==
        Outcome::stopped)
      return {};
    return {stored_summary(settings, world)};
  });
  if (thrown_by_hook) std::rethrow_exception(thrown_by_hook);
  return result;
}

Fields Job::evaluate(const std::filesystem::path& model, const std::vector<std::string>& data,
                     const std::vector<std::string>& overrides) {
  return state_->collectively([&] {
    Invocation call = invocation_of(eval_command(), model, overrides, *state_->world);
    call.values.at("--data") = data;
    return Fields(evaluation_line(call));
  });
}

std::vector<TextSample> Job::generate(const std::filesystem::path& model,
                                      const std::vector<std::string>& prompts,
                                      const SampleOptions& options,
                                      const std::vector<std::string>& overrides) {
  return with_public_errors([&] {
    const HostSettings restored;
    Invocation call = invocation_of(generate_command(), model, overrides, *state_->world);
    call.values.at("--prompt") = prompts;
    add_sample_flags(options, call);
    std::string json_lines;
    print_samples(call, [&](std::string_view text) { json_lines += text; });
    return samples_in(json_lines);
  });
}

}  // namespace lockstep
