// The ways in which a person stops a job: Ctrl-C, SIGTERM, a closed terminal, or a time of day.
#pragma once

#include <ctime>
#include <string_view>

namespace millrace {

// From now on those signals end the process with `exit_code`: so far there is nothing to save.
void exit_on_stop_signals(int exit_code);

// From now on the first of them only sets stop_signalled(). One that comes over a second later still ends the process.
void defer_stop_signals();
bool stop_signalled();

// The next time after `now` at which the local clock reads HH:MM or HH:MM:SS. Throws a usage error for other text.
std::time_t next_time_of_day(std::string_view text, std::time_t now);

}  // namespace millrace
