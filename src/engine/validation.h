// Checks a request before it is queued, so that nothing that a caller sends can upset the step thread.
#pragma once

#include "engine/engine.h"

namespace millrace {

inline constexpr int kMaxChoices = 1024;

// Throws Error (invalid_request), naming the field. `label_tokens` is the length of a Choose request's longest label.
void validate_request(const Request& request, const EngineInfo& info, int adapters, bool has_tokenizer,
                      int label_tokens);

}  // namespace millrace
