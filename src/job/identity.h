// What a job's answers depend on: the content of its models and questions, and the settings that shape results.
// No path, device or batch size is part of it, so a job resumes anywhere.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "io/digest.h"
#include "job/spec.h"

namespace millrace {

// Of every byte of the weights, configs, tokenizer and adapters. Downloads the model if need be: see fetch_model.
std::string digest_model(const EngineOptions& options, bool runs_here = true);

// So that a model which several columns use is read once.
class ModelDigests {
 public:
  const std::string& of(const EngineOptions& options, bool runs_here);

 private:
  std::vector<std::pair<EngineOptions, std::string>> known_;
};

Json digest_json(Digest digest);

// An object whose keys are "model" and flags' names. A setting that was not given is null.
Json engine_identity(const EngineOptions& options, const std::string& model_digest);

// That, with "input" and the job's own flags. A job file has each column's under "columns". Without `digests`, models
// are left out.
Json job_identity(const JobSpec& spec, Digest input, ModelDigests* digests);

// Of those members of a job's or a column's identity that an answer depends on, besides its prompt and AnswerKey's.
Digest question_digest(const Json& identity, bool samples);

// What differs, for a message, as in "--top-p (was 0.9, now 0.5)". Keys in `ignored` do not count, nor do new columns
// if that has "new columns".
std::vector<std::string> identity_changes(const Json& before, const Json& now,
                                          std::span<const std::string_view> ignored);

}  // namespace millrace
