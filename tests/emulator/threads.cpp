#include "tests/emulator/threads.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "tests/emulator/control.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/fiber.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/shared_memory.h"

namespace lockstep::emulator {
namespace {

struct Copy {
  void* to;
  const void* from;  // null for zeros
  size_t bytes;
  int group;
};

void run_threads_forever();

struct Thread {
  explicit Thread(size_t place) : fiber(run_threads_forever, place), number(place) {}

  Fiber fiber;
  size_t number;
  uint3 index{};
  uint32_t mask = 0;  // these three: what it waits for in its warp
  WarpOperation operation = nullptr;
  void* operands = nullptr;
  std::vector<Copy> copies;
  int committed_groups = 0;

  uint32_t lane_bit() const { return 1U << (number % warpSize); }
};

// Sets of lanes. One that is in none of them has returned.
struct Warp {
  uint32_t ready = 0;
  uint32_t in_warp_wait = 0;
  uint32_t at_barrier = 0;
};

class Block {
 public:
  void prepare(dim3 shape, const std::function<void()>& thread_body) {
    body = &thread_body;
    size_ = size_t{shape.x} * shape.y * shape.z;
    while (threads_.size() < size_) threads_.push_back(std::make_unique<Thread>(threads_.size()));
    for (unsigned i = 0; i < size_; ++i) {
      threads_[i]->index = {i % shape.x, i / shape.x % shape.y, i / shape.x / shape.y};
    }
    warp_order_.resize((size_ + warpSize - 1) / warpSize);
    std::iota(warp_order_.begin(), warp_order_.end(), 0);
    if (seed_ != settings().seed) reseed();
  }

  void run() {
    for (const size_t w : warp_order_) {
      const size_t lanes = std::min<size_t>(warpSize, size_ - w * warpSize);
      warps_[w] = {kAllLanes >> (warpSize - lanes)};
    }
    do {
      std::shuffle(warp_order_.begin(), warp_order_.end(), random_);
      for (const size_t w : warp_order_) run_warp(w);
    } while (open_barrier());
  }

  int wait_at_barrier(bool vote, int line) {
    if (barrier_line_ != 0 && barrier_line_ != line) {
      fault("threads of a block wait at different barriers, on lines " +
            std::to_string(barrier_line_) + " and " + std::to_string(line));
    }
    barrier_line_ = line;
    votes_ += vote ? 1 : 0;
    own_warp().at_barrier |= running->lane_bit();
    running->fiber.suspend();
    return counted_votes_;
  }

  Warp& own_warp() { return warps_[running->number / warpSize]; }

  const std::function<void()>* body = nullptr;
  Thread* running = nullptr;

 private:
  void reseed() {
    seed_ = settings().seed;
    random_.seed(seed_);
    for (auto& order : lane_orders_) {
      std::iota(order.begin(), order.end(), 0);
      std::shuffle(order.begin(), order.end(), random_);
    }
  }

  void run_warp(size_t w) {
    Warp& warp = warps_[w];
    while (warp.ready != 0) {
      const uint32_t ready = std::exchange(warp.ready, 0);
      for (const uint8_t lane : lane_orders_[random_() % lane_orders_.size()]) {
        if ((ready >> lane & 1) == 0) continue;
        running = threads_[w * warpSize + lane].get();
        threadIdx = running->index;
        running->fiber.resume();
      }
      for (uint32_t left = warp.in_warp_wait; left != 0;) {
        left &= ~try_warp_operation(w, std::countr_zero(left));
      }
    }
    if (warp.in_warp_wait != 0) fault("lanes wait for others of their warp that never come");
  }

  // Runs the operation that `lane` waits in, if all its lanes have come. Returns those that have.
  uint32_t try_warp_operation(size_t w, int lane) {
    Warp& warp = warps_[w];
    const Thread& first = *threads_[w * warpSize + lane];
    void* operands[warpSize] = {};
    uint32_t present = 0;
    for (uint32_t left = first.mask & warp.in_warp_wait; left != 0; left &= left - 1) {
      const Thread& other = *threads_[w * warpSize + std::countr_zero(left)];
      if (other.mask != first.mask || other.operation != first.operation) continue;
      operands[other.number % warpSize] = other.operands;
      present |= other.lane_bit();
    }
    if (present == (first.mask & (warp.ready | warp.in_warp_wait | warp.at_barrier))) {
      first.operation(operands);
      warp.in_warp_wait &= ~present;
      warp.ready |= present;
    }
    return present;
  }

  bool open_barrier() {
    counted_votes_ = std::exchange(votes_, 0);
    for (const size_t w : warp_order_) warps_[w].ready = std::exchange(warps_[w].at_barrier, 0);
    return std::exchange(barrier_line_, 0) != 0;
  }

  size_t size_ = 0;
  std::vector<std::unique_ptr<Thread>> threads_;
  std::array<Warp, 32> warps_;
  std::vector<size_t> warp_order_;
  std::array<std::array<uint8_t, warpSize>, 64> lane_orders_{};
  int64_t seed_ = -1;
  std::minstd_rand random_;
  int barrier_line_ = 0;
  int votes_ = 0;
  int counted_votes_ = 0;
};

Block the_block;

void run_threads_forever() {
  Thread& self = *the_block.running;
  while (true) {
    self.copies.clear();
    self.committed_groups = 0;
    (*the_block.body)();
    self.fiber.suspend();
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = block;
  the_block.prepare(block, thread);
  resize_dynamic_shared(shared_bytes);
  const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
  for (uint64_t turn = 0; turn < blocks; ++turn) {
    const uint64_t i = settings().reverse_blocks ? blocks - 1 - turn : turn;
    blockIdx = {static_cast<unsigned>(i % grid.x), static_cast<unsigned>(i / grid.x % grid.y),
                static_cast<unsigned>(i / grid.x / grid.y)};
    poison_shared();
    the_block.run();
  }
}

int lane_id() { return static_cast<int>(the_block.running->number % warpSize); }

int block_barrier(bool vote, const char* file, int line) {
  return ignores_barrier(file, line) ? static_cast<int>(vote)
                                     : the_block.wait_at_barrier(vote, line);
}

void warp_together(uint32_t mask, WarpOperation operation, void* operands) {
  Thread& self = *the_block.running;
  if ((mask & self.lane_bit()) == 0) fault("a lane is missing from its own mask");
  self.mask = mask;
  self.operation = operation;
  self.operands = operands;
  the_block.own_warp().in_warp_wait |= self.lane_bit();
  self.fiber.suspend();
}

void start_copy(void* shared, const void* global, size_t bytes, bool valid) {
  if (!is_shared(shared, bytes) || !is_aligned(shared, bytes)) {
    fault("cp.async needs aligned bytes of shared memory");
  }
  if (valid && (kind_of(global, bytes) != Memory::device || !is_aligned(global, bytes))) {
    fault("cp.async needs aligned bytes of device memory");
  }
  std::memset(shared, kPoison, bytes);
  Thread& self = *the_block.running;
  self.copies.push_back({shared, valid ? global : nullptr, bytes, self.committed_groups});
}

void commit_copies() { ++the_block.running->committed_groups; }

void await_copies(int pending_groups) {
  Thread& self = *the_block.running;
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group < self.committed_groups - pending_groups;
       ++copy) {
    if (copy->from != nullptr) {
      std::memcpy(copy->to, copy->from, copy->bytes);
    } else {
      std::memset(copy->to, 0, copy->bytes);
    }
  }
  self.copies.erase(self.copies.begin(), copy);
}

}  // namespace lockstep::emulator
