#pragma once

// Only job/, parallel/ and their tests include this header, since it brings in MPI's.
#include <mpi.h>

#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "job/watchdog.h"
#include "job/world.h"

namespace lockstep {

class MpiWorld final : public World {
 public:
  // Where ranks may idle, one that does nothing is a fault only while another waits for it.
  explicit MpiWorld(bool may_idle);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int node_rank() const override { return node_rank_; }
  int node_size() const override { return node_size_; }
  std::vector<std::string> all_gather(std::string_view mine) override;
  void wait_until(const std::function<bool()>& done) override { watchdog_->wait_until(done); }
  void set_timeout(double seconds) override { watchdog_->set_timeout(Watchdog::Seconds(seconds)); }
  void heartbeat() override;
  void finish() override;
  [[noreturn]] void abort(int status, std::string_view message) override;

  MPI_Comm tensor_channel() const { return tensors_; }
  // Keeps one group's messages on that channel apart from another's.
  int new_tag() { return tags_++; }
  void wait_for(std::span<MPI_Request> requests);
  // Keeps the memory of a transfer that an error cut short, since MPI may still write to it.
  void keep_alive(Tensor tensor) { abandoned_.push_back(std::move(tensor)); }

 private:
  MPI_Comm control_ = MPI_COMM_NULL;
  MPI_Comm tensors_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int node_rank_ = 0;
  int node_size_ = 1;
  int tags_ = 0;
  bool finished_ = false;
  std::atomic<bool> is_aborting_ = false;
  std::vector<Tensor> abandoned_;

  // all_gather's buffers, which must outlive a wait that throws.
  std::string sent_;
  std::string received_;
  std::vector<int> counts_;
  std::vector<int> starts_;

  std::optional<Watchdog> watchdog_;  // last, so that its thread ends first
};

}  // namespace lockstep
