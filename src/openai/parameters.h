// The parameters that chat and completions share.
#pragma once

#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "engine/request.h"
#include "grammar/grammar.h"

namespace millrace {

class Fields;
struct EngineInfo;

inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr size_t kMaxSequencesPerCall = 2048;  // Prompts times `n`, or texts to pool.
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopBytes = 1024;

// Sampling, stopping and `n`. What the body leaves out comes from the model's generation_config.json.
Generate read_generate(Fields& body, const EngineInfo& info);

// `response_format`, or vLLM's `structured_outputs.json` or `guided_json`. Null for free text.
std::optional<Constraint> read_constraint(Fields& body);

// A string, an array of ids, or an array of either. Each result is a string or an array.
std::vector<const Json*> list_prompts(Fields& body, std::string_view name, int choices);

// `ids` is an array, found under `param`.
std::vector<Token> read_token_ids(const Json& ids, std::string_view param, int vocab_size);

}  // namespace millrace
