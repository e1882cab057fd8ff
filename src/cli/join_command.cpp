// millrace join: the outputs of a job's shards, checked and put together.
#include <filesystem>
#include <vector>

#include "base/log.h"
#include "base/progress.h"
#include "cli/command.h"
#include "job/join.h"

namespace millrace {
namespace {

class JoinCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("SHARD", shards_, "The output of each shard, in any order, with its journal beside it").many().required();
    flags.add("-o,--output FILE", output_, "The whole job's output").required();
    flags.add("--overwrite", overwrite_, "Replace the output if it exists");
  }

  ExitCode run() override {
    const JoinSummary summary = join_shards(shards_, output_, overwrite_);
    log_info("Joined {} shards into {}: {} rows, of which {} failed.", shards_.size(), output_.string(),
             format_count(summary.rows), format_count(summary.failed_rows));
    return summary.failed_rows > 0 ? ExitCode::rows_failed : ExitCode::success;
  }

 private:
  std::vector<std::filesystem::path> shards_;
  std::filesystem::path output_;
  bool overwrite_ = false;
};

const RegisterCommand<JoinCommand> kJoinCommand({.name = "join",
                                                 .summary = "Check and join the outputs of a job's shards",
                                                 .example = "millrace join part0.csv part1.csv -o labelled.csv"});

}  // namespace
}  // namespace millrace
