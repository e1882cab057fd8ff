#include "serve/metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/utf8.h"
#include "engine/engine.h"
#include "openai/request_parser.h"

namespace millrace {
namespace {

class MetricsPage {
 public:
  explicit MetricsPage(const std::string& model) {
    for (const char c : replace_invalid_utf8(model)) {
      if (c == '\\' || c == '"' || c == '\n') model_ += '\\';
      model_ += c == '\n' ? 'n' : c;
    }
  }

  void begin(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  }

  template <typename Number>
  void sample(Number value, std::string_view suffix = "", std::string_view label = "") {
    text_ += fmt::format("{}{}{{model_name=\"{}\"{}{}}} {}\n", name_, suffix, model_, label.empty() ? "" : ",", label,
                         value);
  }

  template <typename Number>
  void single(std::string_view name, Number value, std::string_view help) {
    begin(name, name.ends_with("_total") ? "counter" : "gauge", help);
    sample(value);
  }

  std::string take() { return std::move(text_); }

 private:
  std::string model_;
  std::string_view name_;
  std::string text_;
};

}  // namespace

void Metrics::Histogram::add(double value) {
  for (size_t i = std::ranges::lower_bound(kBounds, value) - kBounds.begin(); i < counts.size(); ++i) ++counts[i];
  sum += value;
}

void Metrics::add_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.add(seconds);
}

void Metrics::add_finished_choice(FinishReason reason) {
  const std::lock_guard lock(mutex_);
  ++finished_[reason == FinishReason::stop        ? 0
              : reason == FinishReason::cancelled ? 2
              : reason == FinishReason::error     ? 3
                                                  : 1];
}

void Metrics::add_finished_request(double seconds) {
  const std::lock_guard lock(mutex_);
  end_to_end_.add(seconds);
}

std::string Metrics::render(const Engine& engine, int64_t open_sequences) const {
  const EngineStats stats = engine.stats();
  const double cache_share =
      static_cast<double>(stats.used_pages) / static_cast<double>(std::max<int64_t>(stats.total_pages, 1));
  MetricsPage page(served_model_name(engine.options()));
  page.single("vllm:num_requests_running", stats.running, "Sequences that are being computed.");
  page.single("vllm:num_requests_waiting", stats.waiting, "Sequences that wait for their turn.");
  page.single("vllm:kv_cache_usage_perc", cache_share, "The share of the KV cache that sequences hold, from 0 to 1.");
  page.single("vllm:prompt_tokens_total", stats.prompt_tokens, "Prompt tokens, the cached ones included.");
  page.single("vllm:prefix_cache_queries_total", stats.prompt_tokens, "Prompt tokens that the cache was asked for.");
  page.single("vllm:prefix_cache_hits_total", stats.cached_tokens, "Prompt tokens that the cache held.");
  page.single("vllm:generation_tokens_total", stats.output_tokens, "Output tokens.");
  page.single("vllm:num_preemptions_total", stats.preemptions, "Times that a sequence had to give up its pages.");
  page.single("millrace:open_sequences", open_sequences, "Live sequences that count towards --max-queue.");
  page.single("millrace:kv_cache_used_pages", stats.used_pages, "Pages that sequences hold.");
  page.single("millrace:kv_cache_pages", stats.total_pages, "Pages in the KV cache.");
  page.single("millrace:peak_memory_bytes", stats.peak_memory_bytes, "The most device memory in use so far.");
  page.single("millrace:steps_total", stats.steps, "Forward passes.");

  const std::lock_guard lock(mutex_);
  page.begin("vllm:request_success_total", "counter", "Choices of live requests that have ended.");
  constexpr std::array kReasons{"stop", "length", "abort", "error"};
  for (size_t i = 0; i < kReasons.size(); ++i)
    page.sample(finished_[i], "", fmt::format("finished_reason=\"{}\"", kReasons[i]));
  const auto histogram = [&page](std::string_view name, const Histogram& values, std::string_view help) {
    page.begin(name, "histogram", help);
    for (size_t i = 0; i < Histogram::kBounds.size(); ++i) {
      page.sample(values.counts[i], "_bucket", fmt::format("le=\"{}\"", Histogram::kBounds[i]));
    }
    page.sample(values.counts.back(), "_bucket", "le=\"+Inf\"");
    page.sample(values.sum, "_sum");
    page.sample(values.counts.back(), "_count");
  };
  histogram("vllm:time_to_first_token_seconds", first_token_, "From a streamed request's arrival to its first token.");
  histogram("vllm:e2e_request_latency_seconds", end_to_end_, "From a live request's arrival to its last token.");
  return page.take();
}

}  // namespace millrace
