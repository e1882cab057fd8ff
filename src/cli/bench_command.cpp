// `millrace bench`: speed, memory, energy and cost.
#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "bench/suite.h"
#include "bench/sweep.h"
#include "bench/target/engine_target.h"
#include "bench/target/url_target.h"
#include "cli/command.h"
#include "io/claim.h"
#include "settings/engine_flags.h"
#include "settings/server_flags.h"

namespace millrace {
namespace {

// Each of `loads` once for each of `values`, which go into `field`.
template <typename T>
void sweep_axis(std::vector<Load>& loads, T Load::* field, const std::vector<T>& values) {
  if (values.empty()) return;
  std::vector<Load> swept;
  for (const Load& load : loads) {
    for (const T value : values) swept.emplace_back(load).*field = value;
  }
  loads = std::move(swept);
}

void set_latency_limit(LatencyLimits& limits, const std::string& text) {
  const std::string name = text.substr(0, text.find(':'));
  std::optional<double>* limit = name == "ttft"                    ? &limits.ttft
                                 : name == "tpot"                  ? &limits.tpot
                                 : name == "e2e" || name == "e2el" ? &limits.e2e
                                                                   : nullptr;
  if (limit == nullptr || name == text) fail_usage("expected ttft:MS, tpot:MS or e2e:MS, got \"{}\"", text);
  read_flag_value(text.substr(name.size() + 1), *limit);
}

class BenchCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = &flags;
    flags.add("--suite NAME", sweep_.suite, "A ready-made sweep, in place of the load flags").one_of({"quick", "full"});
    declare_load(flags);
    declare_server(flags);
    flags.group("Results");
    flags.add("--json FILE", sweep_.json, "Write every figure here, after each cell");
    flags.add("--overwrite", overwrites_, "Replace the results that the --json file holds");
    flags.add("--resume", sweep_.resume, "Keep the cells that the --json file holds, and measure the rest");
    flags.add("--price-per-hour X", sweep_.price_per_hour, "What the machine costs, for the cost of a million tokens")
        .at_least(0);
    flags
        .add_action(
            "--goodput NAME:MS", [this](const std::string& text) { set_latency_limit(sweep_.limits, text); },
            "Also count the requests that meet these limits, as in ttft:500,tpot:30")
        .comma_separated();
    add_engine_sweep_flags(flags, engines_);
    flags.group("Engine");
    flags.add("--scheduling KIND", scheduling_, "Steps as large as those of run (the default), or as small as serve's")
        .one_of({"batch", "interactive"});
  }

  ExitCode run() override {
    check_json_path();
    if (sweep_.dataset == "random") sweep_.dataset.clear();
    if (is_built_in_workload(sweep_.dataset.string()) && workloads_.empty()) {
      workloads_ = {std::exchange(sweep_.dataset, {}).string()};
    }
    const std::vector<Load> listed = loads();
    if (warmup_ >= 0) sweep_.warmup_seconds = warmup_;
    sweep_.seed = engines_.common.seed;
    flags_->given("--url") ? aim_at_server() : aim_at_engines();
    sweep_.stages = stages(listed);

    const SweepOutcome outcome = run_sweep(sweep_);
    if (outcome.measured_cells == 0) fail("nothing could be measured: the table gives the reasons");
    return outcome.faulty_cells > 0 ? ExitCode::rows_failed : ExitCode::success;
  }

 private:
  void declare_load(Flags& flags) {
    const auto add_counts = [&flags](const char* spec, std::vector<int>& counts, int least, const char* help) {
      flags.add(spec, counts, help).comma_separated().between(least, 1 << 24);
    };
    flags.group(kLoadGroup);
    add_counts("--input-len N", input_lens_, 1, "Tokens in a prompt, the shared prefix included. Default: 128");
    add_counts("--output-len N", output_lens_, 1, "Tokens in an answer. Default: 128");
    add_counts("--shared-prefix-len N", shared_lens_, 0, "Tokens with which all of a cell's prompts begin");
    add_counts("--num-prompts N", prompt_counts_, 1, "Requests in a cell");
    add_counts("--concurrency N", concurrencies_, 1, "Requests in flight. Default: all are queued at once");
    flags.add("--request-rate X", rates_, "Poisson arrivals a second").comma_separated().between(0.001, 1e6);
    flags
        .add("--workload SHAPE", workloads_,
             "Whole cells in place of the length lists: [SHARED+]IN/OUT[xPROMPTS][@CONCURRENCY]. "
             "classification, extraction and summarisation name built-in lengths")
        .comma_separated();
    flags
        .add("--dataset FILE", sweep_.dataset,
             "A batch, ShareGPT or Glaive file, or a built-in workload. Default: random")
        .reads();
    flags.add_duration("--duration TIME", duration_, "Send for this long, as in 60s");
    flags.add_duration("--warmup TIME", warmup_, "Run each cell's load this long first. Default: a few short requests");
  }

  void declare_server(Flags& flags) {
    flags.group(kServerGroup);
    add_server_flags(flags, server_, {.concurrency = false});
    flags.add("--prompt-format FORMAT", prompt_format_, "How random prompts are sent")
        .one_of({"auto", "ids", "text", "chat"});
    flags.group("Model");
    flags.add("--model NAME", engines_.models, "With --url, the name to ask for. Default: the first that is listed")
        .reads(files_of_model);
  }

  void check_json_path() const {
    const std::filesystem::path& json = sweep_.json;
    if (json.empty()) return flags_->refuse({"--resume", "--overwrite"}, "needs --json FILE");
    if (sweep_.resume) flags_->refuse({"--overwrite"}, "cannot go with --resume");
    require_apart(json, "--json", flags_->files_read());
    require_own_kind(json, "--json", [&](std::string_view start) {
      if (!is_result_file(start, "bench")) return false;
      if (sweep_.resume || overwrites_) return true;
      fail("{} holds measured results. Give --resume to add to them, --overwrite to replace them, or another name.",
           json.string());
    });
  }

  void refuse_flags_of(std::string_view group, std::string_view reason) const {
    for (const std::string& name : flags_->given_in(group)) {
      if (name != "--model" && name != "--seed") fail_usage("{} {}", name, reason);
    }
  }

  void aim_at_engines() {
    refuse_flags_of(kServerGroup, "needs --url");
    if (engines_.models.empty()) fail_usage("MODEL or --url is required");
    flags_->refuse({"--lora-modules"}, "cannot go with bench, whose requests pick no adapter. Use serve and --url");
    if (sweep_.dataset.empty()) {
      flags_->refuse({"--chat-template", "--chat-template-kwargs", "--parse-control-tokens"},
                     "needs --dataset FILE: other prompts are random token ids");
    }
    if (flags_->given("--served-model-name")) log_info("note: --served-model-name has no effect: cells go by MODEL.");
    engines_.common.workload = scheduling_ == "batch" ? Workload::batch : Workload::interactive;
    sweep_.open = make_engine_target;
  }

  void aim_at_server() {
    for (const char* group : {"Model", "Engine"}) refuse_flags_of(group, "cannot change a server that --url names");
    if (engines_.models.empty()) engines_.models = {first_served_model(server_)};
    // A server's prefix cache outlives this process, so a second run must not send the first one's prompts.
    if (!flags_->given("--seed")) sweep_.seed = std::random_device()();
    sweep_.url = server_.url;
    if (prompt_format_ != "auto") sweep_.prompt_format = prompt_format_;
    sweep_.open = [this](const EngineOptions& options) {
      return make_url_target(server_, options.model, prompt_format_);
    };
  }

  void refuse_overridden(std::string_view name, int Load::* field) const {
    const auto sets_it = [field](const std::string& workload) { return parse_workload(workload, {}).*field > 0; };
    if (std::ranges::all_of(workloads_, sets_it)) flags_->refuse({name}, "has no effect: every workload sets its own");
  }

  std::vector<Load> loads() const {
    if (!workloads_.empty() && !(input_lens_.empty() && output_lens_.empty())) {
      fail_usage("--workload gives the lengths: leave out --input-len and --output-len");
    }
    if (!sweep_.dataset.empty() && !(workloads_.empty() && input_lens_.empty() && shared_lens_.empty())) {
      fail_usage("--dataset gives the prompts: leave out --workload, --input-len and --shared-prefix-len");
    }
    std::vector<Load> all{{.duration = duration_}};
    sweep_axis(all, &Load::input_len, input_lens_);
    sweep_axis(all, &Load::output_len, output_lens_);
    sweep_axis(all, &Load::shared_prefix_len, shared_lens_);
    sweep_axis(all, &Load::num_prompts, prompt_counts_);
    sweep_axis(all, &Load::concurrency, concurrencies_);
    sweep_axis(all, &Load::request_rate, rates_);
    if (!workloads_.empty()) {
      refuse_overridden("--shared-prefix-len", &Load::shared_prefix_len);
      refuse_overridden("--num-prompts", &Load::num_prompts);
      refuse_overridden("--concurrency", &Load::concurrency);
      const std::vector<Load> bases = std::exchange(all, {});
      for (const std::string& workload : workloads_) {
        for (const Load& base : bases) all.push_back(parse_workload(workload, base));
      }
    }
    for (const Load& load : all) check_load(load);
    return all;
  }

  std::vector<Stage> stages(const std::vector<Load>& listed) const {
    const std::vector<EngineOptions> engines = engines_.combinations();
    if (sweep_.suite.empty()) {
      std::vector<Stage> all;
      all.reserve(engines.size());
      for (const EngineOptions& engine : engines) all.push_back({engine, listed});
      return all;
    }
    for (const std::string& name : flags_->given_in(kLoadGroup)) {
      if (name != "--warmup") fail_usage("--suite gives the loads: leave out {}", name);
    }
    const bool chosen = !sweep_.url.empty() || !engines_.quantizations.empty() || !engines_.cache_dtypes.empty();
    return suite_stages(sweep_.suite, sweep_.suite == "full" && !chosen ? vary_formats(engines) : engines);
  }

  static constexpr const char* kLoadGroup = "Load (every combination of the lists is measured)";
  static constexpr const char* kServerGroup = "Server";

  const Flags* flags_ = nullptr;
  Sweep sweep_;
  bool overwrites_ = false;
  ServerOptions server_;
  std::string prompt_format_ = "auto";
  EngineSweep engines_;
  std::string scheduling_ = "batch";
  std::vector<int> input_lens_, output_lens_, shared_lens_, prompt_counts_, concurrencies_;
  std::vector<double> rates_;
  std::vector<std::string> workloads_;
  double duration_ = 0;
  double warmup_ = -1;
};

const RegisterCommand<BenchCommand> kBenchCommand({
    .name = "bench",
    .summary = "Measure speed, memory, energy and cost",
    .example = "millrace bench HuggingFaceTB/SmolLM2-135M-Instruct --suite quick --json speed.json\n"
               "millrace bench benchmarks/configs/mistral-7b --load-format dummy --quantization fp8 "
               "--workload 128/128x4096,128/128x4@1\n"
               "millrace bench --url http://127.0.0.1:8000/v1 --request-rate 2,8 --duration 60s",
});

}  // namespace
}  // namespace millrace
