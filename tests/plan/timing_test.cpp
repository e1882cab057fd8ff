// The time model: against the real scheduler, the cards' limits, and what others have measured on them.
#include "plan/cost/timing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "base/json.h"
#include "plan/cost/calibration.h"
#include "plan/results.h"
#include "scheduler/scheduler.h"

namespace millrace::testing {
namespace {

const Catalogue& catalogue() {
  static const Catalogue builtin = load_catalogue({});
  return builtin;
}

Deployment deployed(const Candidate& model, const Hardware& hardware, const EngineOptions& options) {
  return deploy(model.spec, tally_weights(model.spec, matrix_formats(model, options), hardware.is_gpu), hardware,
                options);
}

Deployment deployed(const char* model, const Hardware& hardware, const EngineOptions& options) {
  return deployed(find_candidate(model, "", catalogue()), hardware, options);
}

// Each of the steps that the scheduler makes of the job.
std::vector<StepRun> scheduled_steps(const JobShape& job, SchedulerConfig config) {
  config.prefix_caching = false;
  Scheduler scheduler(config);
  const int input = static_cast<int>(job.input_len);
  const int last = input + static_cast<int>(job.output_len) - 1;
  int64_t started = 0;
  const auto start = [&] {
    if (started++ < job.sequences) scheduler.add({std::vector<Token>(input), input - 1, last});
  };
  for (int i = 0; i < (job.concurrency > 0 ? job.concurrency : job.sequences); ++i) start();

  std::vector<StepRun> steps;
  for (const StepPlan* plan = &scheduler.next(); !plan->entries.empty(); plan = &scheduler.next()) {
    steps.push_back({1, static_cast<double>(plan->tokens.size()), static_cast<double>(plan->output_rows.size())});
    for (const StepPlan::Entry& entry : plan->entries) {
      const Token token = 0;
      if (entry.outputs > 0 && entry.context < last) scheduler.append(entry.id, {&token, 1});
      if (entry.context < last) continue;
      scheduler.remove(entry.id);
      start();
    }
  }
  return steps;
}

TEST(StepForecast, CostsWhatTheSchedulersOwnStepsDo) {
  struct Setup {
    const char* model;
    const char* card;
    const char* quantization;
  };
  struct Load {
    int requests, input, output, concurrency = 0;
  };
  std::vector<double> errors;
  for (const Setup& setup : {Setup{"mistral-7b", "h100", "fp8"},
                             {"mistral-7b", "rtx-3090", ""},
                             {"mistral-7b", "rtx-3060", "int4"},
                             {"gemma-2-9b", "rtx-4090", "fp8"},
                             {"phi-3-mini", "l40s", ""},
                             {"llama-3.2-1b", "cpu", "q4_0"}}) {
    const Card* card = find_card(setup.card);
    const Hardware hardware = card != nullptr ? gpu_hardware(*card) : cpu_hardware(8, uint64_t{4} << 30);
    const Deployment deployment = deployed(setup.model, hardware, {.quantization = setup.quantization});
    for (const Load& load : {Load{1, 128, 64},
                             {40, 2048, 32},
                             {256, 128, 128},
                             {1500, 400, 30},
                             {3000, 100, 1},
                             {600, 64, 300},
                             {200, 3000, 100},
                             {4, 900, 20, 1},
                             {128, 128, 64, 32}}) {
      JobShape job = uniform_job(load.requests, load.input, load.output, 0);
      job.concurrency = load.concurrency;
      const double real =
          Effort(job, scheduled_steps(job, deployment.scheduling), deployment, hardware).seconds(hardware.usual);
      const double error = Effort(job, deployment, hardware).seconds(hardware.usual) / real - 1;
      EXPECT_LT(std::abs(error), 0.1) << setup.model << " on " << setup.card << ": " << load.requests << " x "
                                      << load.input << "/" << load.output << " is off by " << error;
      errors.push_back(std::abs(error));
    }
  }
  std::ranges::sort(errors);
  std::cout << "median " << errors[errors.size() / 2] << ", worst " << errors.back() << "\n";
  EXPECT_LT(errors[errors.size() / 2], 0.02);
}

TEST(Timing, NeverBeatsACardsLimitsEvenWhenResultsClaimTo) {
  for (const Card& card : builtin_cards()) {
    for (const char* quantization : {"", "fp8", "int4"}) {
      Hardware hardware = gpu_hardware(card);
      const Deployment deployment = deployed("llama-3.2-3b", hardware, {.quantization = quantization});
      const MatrixTally& layers = deployment.weights.layers;
      const JobShape job = uniform_job(10'000, 16, 16, 0);
      const Effort batch(job, deployment, hardware);
      const Effort token = Effort::of_one_token(job, deployment, hardware);
      const std::vector<Observation> impossible = {{batch, 1e-3}, {token, 1e-9}};
      for (const bool calibrates : {false, true}) {
        if (calibrates) calibrate(hardware, impossible);
        const double flops =
            layers.kind == MatrixKind::fp8 ? std::max(card.fp8_flops, card.fp16_flops) : card.fp16_flops;
        const double operations = 2 * 10'000 * (31 * layers.weights - 15 * deployment.weights.weights_after_cache);
        EXPECT_GT(batch.seconds(hardware.best), operations / flops) << card.name;
        EXPECT_GT(token.seconds(hardware.best), (layers.bytes + deployment.weights.head.bytes) / card.bytes_per_s);
        EXPECT_GT(batch.seconds(hardware.worst), batch.seconds(hardware.usual));
      }
    }
  }
}

// llama.cpp's CUDA scoreboard (ggml-org/llama.cpp, discussion 15013): Llama 2 7B in Q4_0, 3.82 GB, 128 tokens out.
TEST(Timing, OneStreamRangesHoldTheSharesOfBandwidthMeasuredOnConsumerCards) {
  const Json config = parse_json(R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
      "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000})",
                                 "the config");
  const Candidate model{.spec = parse_model_spec(config, Json())};
  for (const auto& [name, share] : {std::pair("rtx-3060", 0.82),
                                    {"rtx-5060-ti", 0.80},
                                    {"rtx-3090", 0.66},
                                    {"rtx-4090", 0.72},
                                    {"rtx-5090", 0.64}}) {
    const Hardware hardware = gpu_hardware(*find_card(name));
    const Deployment deployment = deployed(model, hardware, {.dummy_weights = true, .quantization = "q4_0"});
    const Effort token = Effort::of_one_token(uniform_job(1, 1, 128, 0), deployment, hardware);
    const auto share_at = [&](const Efficiencies& at) {
      return 3.82e9 / token.seconds(at) / hardware.card.bytes_per_s;
    };
    std::cout << name << ": " << share_at(hardware.worst) << " to " << share_at(hardware.best) << ", usually "
              << share_at(hardware.usual) << "; measured " << share << "\n";
    EXPECT_LT(share_at(hardware.worst), share);
    EXPECT_GT(share_at(hardware.best), share);
    EXPECT_NEAR(share_at(hardware.usual), share, 0.1);
  }
}

TEST(Calibration, LearnsAMachineFromAFewCellsAndStaysUnsureOfTheRest) {
  Hardware hardware = cpu_hardware(4, uint64_t{16} << 30);
  Efficiencies truth = hardware.usual;
  truth[static_cast<size_t>(Work::read_integer)] *= 0.4;
  truth[static_cast<size_t>(Work::multiply_integer)] *= 2;
  const Deployment small = deployed("llama-3.2-1b", hardware, {.quantization = "q4_0"});
  std::vector<Observation> observations;
  for (const JobShape& job : {uniform_job(1, 128, 1, 0), uniform_job(1, 4, 32, 0), uniform_job(16, 8, 16, 0)}) {
    const Effort effort(job, small, hardware);
    observations.push_back({effort, effort.seconds(truth)});
  }
  calibrate(hardware, observations);

  const Effort other(uniform_job(500, 100, 50, 0), deployed("mistral-7b", hardware, {.quantization = "q4_0"}),
                     hardware);
  EXPECT_NEAR(other.seconds(hardware.usual) / other.seconds(truth), 1, 0.05);
  EXPECT_LT(other.seconds(hardware.worst) / other.seconds(hardware.usual), 1.5);
  const Effort dense(uniform_job(500, 100, 50, 0), deployed("llama-3.2-1b", hardware, {}), hardware);
  EXPECT_GT(dense.seconds(hardware.worst) / dense.seconds(hardware.usual), 2.5);
}

}  // namespace
}  // namespace millrace::testing
