#include "job/stop_request.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace millrace {
namespace {

std::atomic<int> stop_exit_code = 1;
std::atomic<bool> stops_are_deferred = false;
std::atomic<int64_t> first_stop_millisecond = 0;

// Supervisors often send one signal twice, to the process and to its group; that is not impatience.
void on_stop_signal(int /*signal*/) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000 + 1;
  int64_t first = 0;
  const bool is_first = first_stop_millisecond.compare_exchange_strong(first, now);
  if (!stops_are_deferred || (!is_first && now - first > 1000)) _exit(stop_exit_code);
}

}  // namespace

void exit_on_stop_signals(int exit_code) {
  stop_exit_code = exit_code;
  struct sigaction action{};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // Under nohup the job goes on.
}

void defer_stop_signals() { stops_are_deferred = true; }

bool stop_signalled() { return first_stop_millisecond != 0; }

std::time_t next_time_of_day(std::string_view text, std::time_t now) {
  const std::string clock = std::string(text) + (text.find(':') == text.rfind(':') ? ":00" : "");
  std::tm wanted{};
  localtime_r(&now, &wanted);
  const char* end = strptime(clock.c_str(), "%H:%M:%S", &wanted);
  if (end == nullptr || *end != '\0') fail_usage("expected a time such as 06:30 or 18:00, got \"{}\"", text);
  for (wanted.tm_isdst = -1;; ++wanted.tm_mday) {
    std::tm day = wanted;
    if (const std::time_t time = std::mktime(&day); time > now) return time;
  }
}

}  // namespace millrace
