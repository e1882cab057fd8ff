// What makes a job the same job: the content of its model, input and prompt, and the settings that shape its results.
// No path, device or batch size is part of it, so a job resumes anywhere.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "io/digest.h"
#include "job/spec.h"

namespace millrace {

// Of every byte of the weights, configs, tokenizer and adapters. Downloads the model if need be.
std::string digest_model(const EngineOptions& options);

// An object whose keys are "model" and flags' names. A setting that was not given is null.
Json engine_identity(const EngineOptions& options, const std::string& model_digest);

// The engine's `identity`, with "input" and the job's own flags added.
Json job_identity(const JobSpec& spec, Digest input, Json identity);

// What differs, for a message, as in "--top-p (was 0.9, now 0.5)". Keys in `ignored` do not count.
std::vector<std::string> identity_changes(const Json& before, const Json& now,
                                          std::span<const std::string_view> ignored);

// The keys that --retry-failed lets differ here: a token limit that rose, and a --truncate that is new.
std::vector<std::string_view> changes_allowed_on_retry(const Json& before, const Json& now, bool is_finished);

}  // namespace millrace
