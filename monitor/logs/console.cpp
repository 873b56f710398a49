#include "monitor/logs/console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace lockstep {
namespace {

constexpr double kSecondsBetweenRedraws = 0.1;
constexpr double kSecondsBetweenLines = 5;
constexpr const char* kClearLine = "\r\x1b[K";

bool can_redraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && kind != nullptr && std::string_view(kind) != "dumb";
}

// A line that wraps cannot be drawn over.
size_t usable_columns() {
  winsize size{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1;
  return known ? static_cast<size_t>(size.ws_col) - 1 : std::string::npos;
}

// DPO's, from the field of metrics.jsonl with that prefix.
std::string accuracy_text(const StepMetrics& metrics, const std::string& prefix) {
  for (const auto& [name, value] : metrics.more) {
    const double* share = std::get_if<double>(&value);
    if (name != prefix + "reward_accuracy" || share == nullptr || !std::isfinite(*share)) continue;
    return fmt::format("  {}accuracy {:.1f}%", prefix, 100 * *share);
  }
  return {};
}

std::string clock_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

std::string progress_text(const StepMetrics& metrics, int64_t last_step, double seconds_left,
                          size_t columns) {
  std::string text = fmt::format("step {}/{}  loss {:.4f}", metrics.step, last_step, metrics.loss);
  if (metrics.skipped) text += " (skipped)";
  text += accuracy_text(metrics, "");
  if (metrics.valid_loss) text += fmt::format("  valid_loss {:.4f}", *metrics.valid_loss);
  text += accuracy_text(metrics, "valid_");
  text += fmt::format("  grad_norm {:.3g}  lr {:.2e}", metrics.grad_norm, metrics.lr);
  std::string speed;
  if (std::isfinite(metrics.tokens_per_s)) {
    speed = fmt::format("  {} tokens/s", format_count(std::llround(metrics.tokens_per_s)));
  }
  if (std::isfinite(metrics.mfu)) speed += fmt::format("  MFU {:.1f}%", 100 * metrics.mfu);
  const std::string left =
      std::isfinite(seconds_left) ? fmt::format("  {} left", clock_text(seconds_left)) : "";
  if (text.size() + speed.size() + left.size() <= columns) text += speed;
  return (text + left).substr(0, columns);
}

Console::Console(bool speaks) : speaks_(speaks), is_terminal_(can_redraw()) {}

void Console::end_line() {
  if (line_is_open_) write("\n");
  line_is_open_ = false;
}

// A lost terminal is no reason to end a run.
void Console::write(const std::string& text) const {
  if (speaks_) static_cast<void>(std::fputs(text.c_str(), stderr));
}

void Console::say(std::string_view line) {
  write((line_is_open_ ? kClearLine : "") + printable(line) + "\n");
  line_is_open_ = false;
}

void Console::show(const StepMetrics& metrics, int64_t last_step) {
  if (++steps_seen_ == 1) first_step_ended_ = Clock::now();
  const bool stays = steps_seen_ == 1 || metrics.valid_loss || metrics.step == last_step;
  const double pause = is_terminal_ ? kSecondsBetweenRedraws : kSecondsBetweenLines;
  if (!stays && seconds_since(last_shown_) < pause) return;
  last_shown_ = Clock::now();
  const double seconds_a_step =
      steps_seen_ == 1 ? NAN
                       : seconds_since(first_step_ended_) / static_cast<double>(steps_seen_ - 1);
  const double seconds_left = seconds_a_step * static_cast<double>(last_step - metrics.step);
  if (stays || !is_terminal_) {
    say(progress_text(metrics, last_step, seconds_left));
  } else {
    write(kClearLine + progress_text(metrics, last_step, seconds_left, usable_columns()));
    line_is_open_ = true;
  }
}

}  // namespace lockstep
