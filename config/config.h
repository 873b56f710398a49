#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "config/train_options.h"
#include "core/defaults_version.h"
#include "data/options.h"
#include "model/options.h"
#include "monitor/options.h"
#include "optim/options.h"
#include "parallel/options.h"

namespace lockstep {

enum class DeviceKind : uint8_t { automatic, cpu, cuda };

struct RunOptions {
  std::filesystem::path dir;
  std::optional<std::filesystem::path> fork_from;
  uint64_t seed = 0;
  int64_t defaults_version = kDefaultsVersion;
  DeviceKind device = DeviceKind::automatic;
  std::optional<int64_t> threads;     // default: this rank's share of the node's cores
  std::optional<double> peak_tflops;  // of one rank, for MFU; default: the back end's figure
};

struct CheckpointOptions {
  int64_t every = 500;                  // steps; 0: off
  std::optional<double> every_minutes;  // 0: off; default: by what a save costs
  int64_t keep = 3;
  std::optional<int64_t> keep_every;
};

struct EvalOptions {
  int64_t every = 500;  // 0: only after the last step
};

struct Config {
  RunOptions run;
  ModelOptions model;
  BalanceOptions balance;
  DataOptions data;
  TrainOptions train;
  DistillOptions distill;
  DpoOptions dpo;
  OptimOptions optim;
  ParallelOptions parallel;
  CheckpointOptions checkpoint;
  EvalOptions eval;
  MonitorOptions monitor;

  // data.tokenizer is `bytes` only because the starting model has no tokenizer.
  bool guesses_bytes = false;

  // The same settings as text, for the run folder and for checkpoints.
  std::string yaml;                           // runs again as it is, from any folder
  std::map<std::string, std::string> values;  // "optim.lr" to its value as JSON, for every key
  // The same for the defaults of the keys that the user set: what a run older than the key had.
  std::map<std::string, std::string> defaults;
  // The path in this host's cache of each model and source from the hub, to its name with the
  // commit. The text above has the names.
  std::map<std::string, std::string> hub_names;
};

}  // namespace lockstep
