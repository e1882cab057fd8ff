// Job files. One that is accepted has columns that can be put in order.
#include "fuzz/target.h"
#include "job/settings/job_flags.h"
#include "job/tasks/columns.h"

namespace millrace::fuzz {
namespace {

void run_job_file(std::string_view input) {
  // Such a job would read this machine's files, or call a server.
  for (const std::string_view word : {"/", "..", "\\", "url", "-\n", ": -", "@-"}) {
    if (input.find(word) != input.npos) fail("it leads outside the scratch folder");
  }
  fresh_folder();
  write_file("shots.csv", "text,intent\na,refund\n");
  write_file("rules.txt", "Be brief.");
  Flags flags;
  JobFlags job;
  job.declare(flags, "");
  flags.parse({"--job", write_file("job.yaml", input)});
  job.complete(flags, /*runs=*/false);
  const ColumnPlan plan = plan_columns(job.spec.columns, nullptr);
  require(plan.order.size() == job.spec.columns.size() && !plan.turns.empty(), "every column has its turn");
  for (size_t at = 0; at < plan.order.size(); ++at) {
    for (const size_t earlier : plan.columns[plan.order[at]].after) {
      require(std::ranges::count(std::span(plan.order).first(at), earlier) == 1,
              "a column comes after those that it uses");
    }
  }
}

std::vector<std::string> job_file_seeds() {
  return {R"(model: m
system: "@rules.txt"
max_tokens: 20
keep: [id]
no_header: no
columns:
  intent: &first
    prompt: "{text} {labels}"
    labels: {refund: wants money, other: ~}
    examples: shots.csv
  money:
    when: {intent: [refund], intent_confidence: {above: 0.5, below: 1}}
    prompt: |
      {text}
    schema: {type: object, properties: {amount: {type: [number, null]}}}
  reply:
    model: n
    prompt: "{money.amount} {text}"
    chunk: text
    reduce: "{parts}"
    stop: [a, b]
    no_enable_prefix_caching: true
)",
          R"({"columns": {"a": &a {"prompt": "{x}", "embed": true, "device": ["cpu", "cpu"]}, "b": *a}})"};
}

const Registration kJobFile(
    {"job_file", run_job_file, job_file_seeds, {"job/settings", "ask/question_flags.cpp"}, 600});

}  // namespace
}  // namespace millrace::fuzz
