#include "plan/counting_device.h"

#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

// No user address has this bit, so a look into device memory would fault at once.
constexpr uint64_t kNowhere = uint64_t{1} << 62;

class PassedEvent final : public Event {
 public:
  bool reached() override { return true; }
  void block_host() override {}
};

class CountingDevice final : public Device {
 public:
  CountingDevice(const Hardware& hardware, int64_t limit, Work& work)
      : hardware_(hardware), limit_(limit), work_(work) {}

  std::string name() const override { return hardware_.name; }
  bool is_host() const override { return !hardware_.is_gpu; }
  bool only_counts() const override { return true; }

  void* allocate(int64_t bytes, Place place) override {
    if (is_limited(place) && bytes > limit_ - held_) throw OutOfMemory("over the limit");
    void* memory = place == Place::host ? untouched_pages(bytes) : next_address(bytes);
    if (is_limited(place)) held_ += bytes;
    return memory;
  }
  void release(void* memory, int64_t bytes, Place place) noexcept override {
    if (is_limited(place)) held_ -= bytes;
    if (std::bit_cast<uint64_t>(memory) < kNowhere) std::free(memory);
  }

  void copy(const View& from, const View& to, Stream stream) override {
    const auto bytes = static_cast<double>(to.bytes());
    if (from.place == to.place || stream == Stream::compute) {
      work_.kernel_seconds += 2 * bytes / hardware_.memory_rate;
    } else {
      work_.offload_bytes += bytes;
      work_.offload_seconds += bytes / hardware_.offload_rate;
    }
    // The step's results come back on the compute stream, perhaps into a block that was used
    // before.
    if (stream == Stream::compute && to.place == Place::host &&
        std::bit_cast<uint64_t>(to.data) < kNowhere) {
      std::memset(to.data, 0, to.bytes());
    }
  }
  void zero(const View& view, Stream /*stream*/) override {
    work_.kernel_seconds += static_cast<double>(view.bytes()) / hardware_.memory_rate;
  }

  EventPtr record(Stream /*stream*/) override { return passed_; }
  void wait(Stream /*stream*/, const EventPtr& /*event*/) override {}
  void begin_range(const char* /*label*/) override {}
  void end_range() noexcept override {}

 private:
  bool is_limited(Place place) const { return place == Place::device || is_host(); }

  void* next_address(int64_t bytes) {
    require(!__builtin_add_overflow(next_, bytes, &next_), "this plan needs more than 2^62 bytes");
    return std::bit_cast<void*>(next_ - bytes);
  }

  // The host does write its batches here. Offloaded state is never touched, and so costs nothing.
  void* untouched_pages(int64_t bytes) {
    constexpr int64_t kLargestBatchBytes = int64_t{512} << 20;
    if (bytes > kLargestBatchBytes) return next_address(bytes);
    constexpr int64_t kAlignment = 256;
    void* pages = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
    if (pages == nullptr) throw OutOfMemory("the system refused the planner address space");
    return pages;
  }

  const Hardware& hardware_;
  int64_t limit_;
  Work& work_;
  int64_t held_ = 0;
  int64_t next_ = kNowhere;
  EventPtr passed_ = std::make_shared<PassedEvent>();
};

}  // namespace

std::shared_ptr<Device> make_counting_device(const Hardware& hardware, int64_t limit, Work& work) {
  return std::make_shared<CountingDevice>(hardware, limit, work);
}

}  // namespace lockstep
