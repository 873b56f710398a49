#include "kernels/cpu/cpu_device.h"

#include <cstddef>
#include <cstring>

#include "core/error.h"
#include "kernels/cpu/pages.h"
#include "kernels/cpu/workers.h"

namespace lockstep::cpu {
namespace {

// Copies are cut in units of this many bytes, each as cheap as one element of arithmetic.
constexpr int64_t kCopyUnit = 16;

class ReachedEvent final : public Event {
 public:
  bool reached() override { return true; }
  void block_host() override {}
};

// All work is done before its call returns, which leaves streams and events nothing to order.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : workers_(threads) {}

  std::string name() const override { return "cpu"; }
  bool is_host() const override { return true; }

  void* allocate(int64_t bytes, Place /*place*/) override { return allocate_pages(bytes); }
  void release(void* memory, int64_t bytes, Place /*place*/) noexcept override {
    release_pages(memory, bytes);
  }

  void copy(const View& from, const View& to, Stream /*stream*/) override {
    require(from.contiguous() && to.contiguous() && from.bytes() == to.bytes(),
            "a copy needs contiguous views of one size, not {}x{} {} and {}x{} {}", from.rows,
            from.cols, name_of(from.dtype), to.rows, to.cols, name_of(to.dtype));
    if (from.data == to.data) return;
    split_bytes(to.bytes(), [&](Range part) {
      std::memcpy(to.as<std::byte>() + part.first, from.as<std::byte>() + part.first, part.size());
    });
  }

  void zero(const View& view, Stream /*stream*/) override {
    require(view.contiguous(), "cannot clear a strided view");
    split_bytes(view.bytes(), [&](Range part) {
      std::memset(view.as<std::byte>() + part.first, 0, part.size());
    });
  }

  EventPtr record(Stream /*stream*/) override { return reached_; }
  void wait(Stream /*stream*/, const EventPtr& /*event*/) override {}

  // A CPU profiler reads the call stack instead.
  void begin_range(const char* /*label*/) override {}
  void end_range() noexcept override {}

 private:
  template <typename Task>
  void split_bytes(int64_t bytes, const Task& task) const {
    workers_.split(ceil_div(bytes, kCopyUnit), 1, [&](Range units) {
      task(Range{0, bytes}.piece(units.first * kCopyUnit, units.size() * kCopyUnit));
    });
  }

  Workers workers_;
  EventPtr reached_ = std::make_shared<ReachedEvent>();
};

}  // namespace

std::shared_ptr<Device> make_device(int threads) { return std::make_shared<CpuDevice>(threads); }

}  // namespace lockstep::cpu
