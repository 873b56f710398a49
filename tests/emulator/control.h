#pragma once

#include <cstdint>
#include <string>

// What tests may set and read. The emulator stands in for C libraries, so its state is global.
namespace lockstep::emulator {

// Each starts from the environment variable LOCKSTEP_EMULATOR_<NAME>.
struct Settings {
  int64_t seed = 1;            // of the order in which warps and lanes run
  bool reverse_blocks = true;  // the last block runs first
  std::string streams = "0";   // digits: the streams that run ahead, numbered as they were made
  bool driver = true;          // whether one is installed
  int64_t devices = 8;
  int64_t capability = 80;  // 10 * major + minor
  std::string card = "Emulated GPU";
  int64_t memory = 1LL << 32;  // bytes
  bool count_only = false;     // nothing runs, and memory starts as zeros; not from the environment
  int64_t nccl_fails_at = -1;  // rank 1's collective of this number meets a network error
  std::string cudnn;           // how its stand-in misbehaves (see cudnn.cpp); empty for not at all
  std::string cublas;  // what its stand-in offers (see cublas_product.h); empty for no choice
  std::string ignore;  // a site whose barriers or waits do nothing
  std::string report;  // a folder that gets the counters and sites of each process
};

struct Counters {
  int64_t launches = 0;  // of kernels and matmuls
  int64_t collectives = 0;
  int64_t overlapped_collectives = 0;  // those still in flight when a matmul may start
  int64_t host_waits = 0;              // for work that no earlier wait had covered
  int64_t pageable_copies = 0;
  int64_t allocations = 0;
  int64_t matmul_plans = 0;
  int64_t cudnn_plans = 0;
  int64_t cudnn_runs = 0;
};

Settings& settings();
Counters& counters();

// Puts the settings back when a test ends.
class SavedSettings {
 public:
  SavedSettings() = default;
  ~SavedSettings() { settings() = saved_; }
  SavedSettings(const SavedSettings&) = delete;
  SavedSettings& operator=(const SavedSettings&) = delete;

 private:
  Settings saved_ = settings();
};

// Notes a site for the report, and says whether it is the one to ignore. A barrier's site is its
// file and line. A wait's is the addresses, within the program, of the calls that led to it.
bool ignores_barrier(const char* file, int line);
bool ignores_wait();

}  // namespace lockstep::emulator
