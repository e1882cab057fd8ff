// Feeds rows to an engine and collects their results. Worker threads read, tokenise and format, so the engine's own
// threads never wait for text, and the number of rows in flight is bounded.
#pragma once

#include <functional>
#include <span>

#include "job/plan.h"
#include "job/task.h"

namespace millrace {

class Engine;

struct RunControl {
  std::function<bool()> should_stop = [] { return false; };  // Asked ten times a second, on the caller's thread.
  bool background = false;                                   // Take only the capacity that other requests leave.
};

// Called once for each row that ends, from several threads at a time.
using RowSink = std::function<void(const PlannedRow& row, const RowResult& result, const Usage& usage)>;

// `task` is bound to `engine`. Returns false if it was stopped first. Throws what `sink` throws, and if the engine
// fails. However it ends, its unfinished requests are cancelled and `sink` is not called again.
bool run_rows(Engine& engine, const JobTask& task, std::span<const PlannedRow> rows, const RunControl& control,
              const RowSink& sink);

}  // namespace millrace
