#include "plan/model_jobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

#include "base/log.h"
#include "base/progress.h"
#include "engine/runtime.h"
#include "engine/sizing.h"
#include "job/look/survey.h"
#include "plan/results.h"

namespace millrace {
namespace {

constexpr int kUsualOutputLen = 128;

std::optional<EngineView> view_of(const Candidate& model, const JobSpec& job) {
  EngineOptions options = job.model.engine;
  options.model = model.run_name;
  try {
    EngineView view = view_without_weights(options);
    // A batch file may hold token ids alone, which is all that random weights need.
    if (view.text() || (!job.is_table() && options.dummy_weights)) return view;
  } catch (const Error& error) {
    if (!model.path.empty()) throw;
    log_warning("cannot get the tokenizer of {}: {}", model.name, error.what());
  }
  return std::nullopt;
}

ModelJob job_of(const JobSurvey& survey, const PlanQuestion& question, bool is_tokenized) {
  ModelJob job{survey.shape, is_tokenized, survey.too_long.count + survey.invalid.count, survey.too_long.count};
  if (job.shape.sequences == 0 && survey.too_long.count > 0) {
    job.shape = uniform_job(survey.too_long.count, survey.context, 1, 0);  // So that it shows as too long.
  } else if (job.shape.sequences == 0) {
    fail("no row of {} can run{}", question.job.input.paths.front().string(),
         survey.invalid.count > 0 ? fmt::format(": line {}: {}", survey.invalid.lines[0], survey.invalid.first_reason)
                                  : "");
  }
  if (question.output_len) job.shape.output_len = std::min<double>(*question.output_len, job.shape.output_len);
  return job;
}

void count_forgone_rows(std::span<ModelJob> jobs, std::span<const Candidate> models, const EngineOptions& engine) {
  int64_t fewest = INT64_MAX;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const bool can_run = jobs[i].shape.longest <= wanted_context(engine, models[i].spec);
    if (can_run) fewest = std::min(fewest, jobs[i].too_long_rows);
  }
  for (ModelJob& job : jobs) job.forgone_rows = std::max<int64_t>(job.too_long_rows - fewest, 0);
}

}  // namespace

std::vector<ModelJob> model_jobs(const PlanQuestion& question, std::span<const Candidate> models,
                                 std::vector<std::string>& assumptions) {
  const JobSpec& spec = question.job;
  if (spec.input.paths.empty()) {
    const JobShape shape =
        uniform_job(question.num_prompts, question.input_len, question.output_len.value_or(kUsualOutputLen),
                    spec.model.engine.prefix_caching ? question.shared_prefix_len : 0);
    std::vector<ModelJob> jobs;
    for (const Candidate& model : models) {
      jobs.push_back({model.spec.has_head ? shape : uniform_job(question.num_prompts, question.input_len, 1, 0)});
      if (!model.spec.has_head) jobs.back().shape.longest = question.input_len;
    }
    return jobs;
  }

  const JobSource source(spec, JobSource::Models::unknown);
  std::map<int, ModelJob> from_text;  // By context.
  std::string estimated;
  std::vector<ModelJob> jobs;
  for (const Candidate& model : models) {
    if (const std::optional<EngineView> view = question.models.empty() ? std::nullopt : view_of(model, spec)) {
      const ModelJob& job = jobs.emplace_back(job_of(survey_job({source}, *view), question, true));
      if (job.unusable_rows == 0) continue;
      assumptions.push_back(fmt::format("{} cannot run {} of the rows, which are left out; `run --dry-run` lists them.",
                                        model.name, format_count(job.unusable_rows)));
    } else {
      const int context = wanted_context(spec.model.engine, model.spec);
      const auto [job, is_new] = from_text.try_emplace(context);
      if (is_new) job->second = job_of(survey_job_text({source}, context), question, false);
      jobs.push_back(job->second);
      estimated += (estimated.empty() ? "" : ", ") + model.name;
    }
  }
  count_forgone_rows(jobs, models, spec.model.engine);
  if (!from_text.empty()) {
    assumptions.push_back("Tokens are estimated at four bytes each" +
                          (question.models.empty() ? "; name models to have them counted."
                                                   : " for " + estimated + ", for want of a tokenizer."));
  }
  const auto generates = [](const ModelJob& job) { return job.shape.output_len > 1; };
  const auto writes = [](const ColumnSpec& column) { return column.question.generates(); };
  if (!question.output_len && (!spec.is_table() || std::ranges::any_of(spec.columns, writes)) &&
      std::ranges::any_of(jobs, generates)) {
    assumptions.emplace_back("Every answer is taken to reach its token limit. Give --output-len if most end sooner.");
  }
  return jobs;
}

}  // namespace millrace
