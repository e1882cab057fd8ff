// A Ray cluster as an answerer. Reading, the journal and the output stay in this process, so the workers need no shared
// file system, and the job resumes like any other.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "ask/model_choice.h"

namespace millrace {

struct RayOptions {
  std::string address;  // Default: RAY_ADDRESS, or the cluster that this machine belongs to.
  std::optional<int> workers;
  std::optional<int> batch_size;
  int64_t rows = 0;  // Those that are left to do.
  std::filesystem::path scratch_folder;
};

// Returns once the cluster has been reached. It takes questions about rows, and no other inquiries.
std::unique_ptr<Answerer> make_ray_answerer(const EngineOptions& engine, const AnswerSettings& settings,
                                            const RayOptions& options);

}  // namespace millrace
