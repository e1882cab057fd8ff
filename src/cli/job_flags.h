// The flags that say what a job asks of each row, and of which rows.
#pragma once

#include "cli/flags.h"
#include "job/spec.h"

namespace millrace {

// Once the arguments are read, `spec.table` is set if --prompt was among them, and every @FILE has been read.
void add_job_flags(Flags& flags, JobSpec& spec);

}  // namespace millrace
