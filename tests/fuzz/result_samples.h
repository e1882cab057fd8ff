// Small result files of bench, eval and plan: the seeds of the commands that read them.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace millrace::fuzz {

inline std::string sample_cell(std::string_view quantization, int input_len, int concurrency) {
  return fmt::format(R"({{"model": "mistral-7b", "quantization": "{0}", "dtype": "float16", "kv_cache_dtype": "fp8",
      "input_len": {1}, "output_len": 8, "shared_prefix_len": 0, "concurrency": {2}, "requests": 4, "failed": 0,
      "seconds": 0.5, "output_tokens_per_s": 6{2}, "per_user_tokens_per_s": 60, "ttft_ms": {{"p50": {1}, "p99": 900}},
      "tpot_ms": {{"mean": 16, "p50": 16, "p99": 17, "samples": 4}}, "weight_bytes": 7e9, "cache_bytes": 6e10,
      "cost_per_million_output_tokens": 1.5, "limits": {{"output_tokens_per_s": 900, "ttft_ms": 4}}}})",
                     quantization, input_len, concurrency);
}

inline std::string sample_bench_file() {
  return fmt::format(R"({{"format": 1, "hardware": {{"device": "NVIDIA H100 80GB HBM3", "cpu": "c"}}, "complete": true,
      "settings": {{"price_per_hour": 2.5, "models": [{{"max_num_seqs": 8}}]}}, "cells": [{}, {}, {}, {}]}})",
                     sample_cell("fp8", 128, 1), sample_cell("fp8", 128, 4), sample_cell("fp8", 512, 1),
                     sample_cell("none", 128, 1));
}

inline constexpr std::string_view kSampleEvalFile = R"({"format": 1, "results": [
    {"model": "mistral-7b", "quantization": "none", "label": "a", "task": "mmlu", "score": 0.6, "ci95": [0.5, 0.7],
     "n": 100, "total": 200, "protocol": {"shots": 5, "subjects": ["law"]}},
    {"model": "mistral-7b", "quantization": "fp8", "label": "b", "task": "mmlu", "score": 0.55, "ci95": 0.1,
     "n": 100, "total": 200, "protocol": {"shots": 5, "subjects": ["law"]}},
    {"model": "m", "task": "perplexity", "score": 7.5, "failed": 1, "metrics": {"kl_divergence": {"score": 0.01}}}],
    "comparisons": [{"task": "mmlu", "a": "a", "b": "b", "difference": -0.05, "p_value": 0.2, "significant": false}]})";

inline constexpr std::string_view kSamplePlanFile = R"({"format": 1, "options": [
    {"model": "m", "gpu": "h100", "quantization": "fp8", "basis": "predicted", "fits": true, "hours": 2, "cost": 5,
     "hours_range": [1, 3], "output_tokens_per_s": 900, "license": "MIT", "command": "millrace run m"},
    {"model": "m", "gpu": "cpu", "fits": false, "meets_constraints": false, "obstacles": [{"reason": "memory"}]}]})";

}  // namespace millrace::fuzz
