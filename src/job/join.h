// Puts the outputs of a job's shards together as the output of the whole job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace millrace {

struct JoinSummary {
  int64_t rows = 0;
  int64_t failed_rows = 0;
};

// `paths` are the shards' outputs, in any order, each with its journal beside it. Throws, writing nothing, unless they
// are all the shards of one job, each once, finished and unchanged.
JoinSummary join_shards(std::span<const std::filesystem::path> paths, const std::filesystem::path& output,
                        bool overwrite);

}  // namespace millrace
