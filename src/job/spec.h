// What a job is to do: the flags of `millrace run`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "openai/call.h"

namespace millrace {

// What to ask about each row of a table. With no labels, schema or `embed`, the model writes freely.
struct TableSpec {
  std::string prompt;
  std::optional<std::string> system;
  std::vector<std::string> labels;
  std::string schema;  // JSON text.
  bool embed = false;

  float temperature = 0;
  std::optional<float> top_p;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  bool stop_on_repetition = false;

  std::string truncate_column;
  std::string gold_column;
  std::optional<char> delimiter;
  bool escape_formulas = true;
};

struct Shard {
  int index = 0;
  int count = 1;
};

// Applied in this order.
struct Selection {
  std::optional<int64_t> limit;
  std::optional<int64_t> sample;
  Shard shard;
};

struct JobSpec {
  EngineOptions engine;         // Those of the engine that will run it.
  std::string engine_identity;  // As JSON text, for an engine that is loaded already. Default: from its files.

  std::filesystem::path input;
  std::filesystem::path output;
  std::filesystem::path errors;  // Default: for a batch file, `output` with ".errors.jsonl" appended.
  std::string encoding;

  std::optional<TableSpec> table;         // Without it, the input is a batch file.
  std::string adapter;                    // The one of the engine's that answers a table. Empty: the base model.
  std::optional<Endpoint> endpoint;       // If set, a batch file's lines for any other fail.
  std::optional<ToolFormat> tool_format;  // Default: told from the model.
  std::optional<int> max_tokens;
  Pooling pooling = Pooling::last;
  Selection selection;

  bool overwrite = false;
  bool retry_failed = false;
};

}  // namespace millrace
