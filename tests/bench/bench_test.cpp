#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "bench/gpu_meter.h"
#include "bench/limits.h"
#include "bench/load/driver.h"
#include "bench/results/summary.h"
#include "bench/results/table.h"
#include "bench/target/stream_reader.h"
#include "engine/engine.h"
#include "model/model_spec.h"
#include "support/support.h"

namespace millrace {
namespace {

BenchClock::time_point at_ms(int milliseconds) {
  return BenchClock::time_point(std::chrono::milliseconds(milliseconds));
}

Trace trace_of(int due, const std::vector<int>& token_times) {
  Trace trace{.due = at_ms(due), .end = at_ms(token_times.back()), .prompt_tokens = 10};
  for (const int time : token_times) trace.arrivals.push_back({at_ms(time), 1});
  trace.output_tokens = static_cast<int>(token_times.size());
  return trace;
}

TEST(BenchSummary, PercentilesAreNumpys) {
  const Json figures = distribution({40, 10, 20, 100});  // numpy.percentile([10, 20, 40, 100], [50, 90, 99])
  EXPECT_NEAR(figures["p50"].get<double>(), 30, 1e-9);
  EXPECT_NEAR(figures["p90"].get<double>(), 82, 1e-9);
  EXPECT_NEAR(figures["p99"].get<double>(), 98.2, 1e-9);
  EXPECT_TRUE(distribution({})["mean"].is_null());
}

TEST(BenchSummary, FollowsTheDefinitions) {
  Measurement measurement{.before = {.joules = 50, .busy_seconds = 1}, .after = {.joules = 150, .busy_seconds = 2.5}};
  measurement.traces = {trace_of(0, {100, 200, 300, 400, 500}), trace_of(100, {300, 400, 500, 1200}),
                        trace_of(0, {700}), trace_of(0, {1, 2000})};
  measurement.traces.back().error = "lost";
  const Json cell = summarize(measurement, 3.6, {.tpot = 100});
  const std::pair<const char*, double> expected[] = {{"/requests", 4},
                                                     {"/failed", 1},
                                                     {"/seconds", 2},
                                                     {"/output_tokens_per_s", 5},
                                                     {"/total_tokens_per_s", 20},
                                                     {"/ttft_ms/p50", 200},
                                                     {"/tpot_ms/mean", 200},
                                                     {"/tpot_ms/samples", 2},
                                                     {"/itl_ms/p50", 100},
                                                     {"/itl_ms/samples", 7},
                                                     {"/e2e_ms/p50", 700},
                                                     {"/goodput_per_s", 1},
                                                     {"/tokens_per_joule", 0.1},
                                                     {"/gpu_utilization", 0.75},
                                                     {"/cost_per_million_output_tokens", 200}};
  for (const auto& [path, value] : expected)
    EXPECT_DOUBLE_EQ(cell[Json::json_pointer(path)].get<double>(), value) << path;
  EXPECT_TRUE(cell["cached_tokens"].is_null());

  measurement.traces.resize(2);  // Both decode from 300 to 500 ms.
  EXPECT_DOUBLE_EQ(summarize(measurement, {}, {})["decode_tokens_per_s"].get<double>(), 20);
}

// A summarised cell of `requests` that all start at once.
Json cell_of_shape(int requests, int input_len, int output_len) {
  Measurement measurement;
  Trace trace = trace_of(0, {1000});
  trace.prompt_tokens = input_len;
  trace.output_tokens = output_len;
  measurement.traces.assign(requests, trace);
  Json cell = summarize(measurement, {}, {});
  cell.update({{"input_len", input_len},
               {"output_len", output_len},
               {"shared_prefix_len", 0},
               {"concurrency", nullptr},
               {"request_rate", nullptr}});
  return cell;
}

TEST(BenchLimits, AreThoseOfMistralOnAnH100) {
  const ModelSpec spec = parse_model_spec(read_json_file("benchmarks/configs/mistral-7b/config.json"), nullptr);
  EngineInfo engine{.device = "NVIDIA H100 80GB HBM3", .quantization = "none", .weight_bytes = 14'496'000'000};
  const auto limit = [&](int requests, int input_len, int output_len, const char* figure) {
    return physical_limits(roofline_of(spec, engine), cell_of_shape(requests, input_len, output_len))[figure]
        .get<double>();
  };
  EXPECT_NEAR(limit(1, 128, 128, "per_user_tokens_per_s"), 3350 / 14.25, 1);
  EXPECT_NEAR(limit(1, 128, 128, "output_tokens_per_s"), 3350 / 14.25, 1);
  const double tokens_per_s = 989e12 / (2 * 218.1e6 * 31);
  EXPECT_NEAR(limit(1, 8000, 1, "ttft_ms"), 8e6 / tokens_per_s, 0.1);
  EXPECT_NEAR(limit(4096, 128, 128, "output_tokens_per_s"), tokens_per_s * 128 / 255, 10);
  engine.quantization = "fp8";
  EXPECT_NEAR(limit(1, 8000, 1, "ttft_ms"), 4e6 / tokens_per_s, 0.1);

  Json cell = cell_of_shape(1, 8000, 1);
  cell["limits"] = physical_limits(roofline_of(spec, engine), cell);
  EXPECT_TRUE(table_row(cell).ends_with(" 54.7\n")) << table_row(cell);
  engine.device = "Another card";
  EXPECT_TRUE(physical_limits(roofline_of(spec, engine), cell).is_null());
}

TEST(BenchGpuMeter, ReadsNothingOfACardThatIsNotThere) {
  const GpuMeter meter(999);
  EXPECT_FALSE(meter.joules() || meter.busy_seconds());
}

TEST(BenchLoad, ReadsWorkloads) {
  const Load load = parse_workload("1024+64/1x2000@8", {});
  EXPECT_EQ((std::vector{load.input_len, load.shared_prefix_len, load.output_len, load.num_prompts, load.concurrency}),
            (std::vector{1088, 1024, 1, 2000, 8}));
  EXPECT_EQ(parse_workload("5/6", {.concurrency = 3}).concurrency, 3);
  const Load named = parse_workload("extractionx9@2", {});
  EXPECT_EQ(named.name, "extraction");
  EXPECT_EQ((std::vector{named.input_len, named.num_prompts, named.concurrency}), (std::vector{768, 9, 2}));
  for (const char* text : {"", "extraction7", "128", "128/", "0/1", "1/1x", "1/1@2x3", "1/-1", "99999999999/1"}) {
    EXPECT_TRUE(testing::fails_with([&] { parse_workload(text, {}); }, "--workload")) << text;
  }
}

TEST(BenchPrompts, ShareThePrefixAndNothingElse) {
  const Load load{.input_len = 12, .shared_prefix_len = 8};
  std::set<std::vector<Token>> prefixes;
  std::set<std::vector<Token>> tails;
  for (const uint64_t key : {1, 2}) {
    const PromptSource source = random_prompts(load, {.first_token = 5, .token_count = 100}, key);
    for (int i = 0; i < 50; ++i) {
      const std::vector<Token> tokens = source().tokens;
      ASSERT_TRUE(std::ranges::all_of(tokens, [](Token token) { return token >= 5 && token < 105; }));
      prefixes.emplace(tokens.begin(), tokens.begin() + 8);
      tails.emplace(tokens.begin() + 8, tokens.end());
    }
  }
  EXPECT_EQ(prefixes.size(), 2U);
  EXPECT_EQ(tails.size(), 100U);
}

class InstantTarget : public Target {
 public:
  const TargetInfo& info() const override { return info_; }
  TargetCounters counters() const override { return {}; }
  void send(BenchPrompt, Trace&, std::function<void()> done) override { done(); }
  void cancel_all() override {}

 private:
  TargetInfo info_;
};

TEST(BenchDriver, ArrivalsAreDueAtExponentialGaps) {
  InstantTarget target;
  const Measurement result = drive(target, {.num_prompts = 4001, .request_rate = 1e6}, [] { return BenchPrompt{}; }, 3);
  int below_mean = 0;
  for (size_t i = 1; i < result.traces.size(); ++i) {
    below_mean += result.traces[i].due - result.traces[i - 1].due < std::chrono::microseconds(1) ? 1 : 0;
  }
  EXPECT_NEAR(std::chrono::duration<double>(result.traces.back().due - result.start).count(), 4e-3, 2e-4);
  EXPECT_NEAR(below_mean, 4000 * 0.632, 100);
}

Trace read_stream(const std::vector<std::string>& chunks) {
  Trace trace;
  StreamReader reader(trace, 9);
  for (size_t i = 0; i < chunks.size(); ++i) {
    for (const char byte : ": comment\r\ndata: " + chunks[i] + "\r\n\r\n")
      reader.feed(200, {&byte, 1}, at_ms(static_cast<int>(i)));
  }
  reader.finish(200, "");
  return trace;
}

TEST(BenchStream, ARoleChunkIsNoTokenAndAChunkIsNotOne) {
  const Trace trace = read_stream(
      {R"({"choices": [{"delta": {"role": "assistant", "content": ""}}]})",
       R"({"choices": [{"delta": {"reasoning_content": "a b c"}}]})",
       R"({"choices": [{"delta": {"tool_calls": [{}]}}]})", R"({"choices": [{"delta": {}, "finish_reason": "stop"}]})",
       R"({"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 7}})", "[DONE]"});
  EXPECT_EQ(trace.error, "");
  ASSERT_EQ(trace.arrivals.size(), 2U);
  EXPECT_EQ(trace.arrivals[0].time, at_ms(1));
  EXPECT_EQ(trace.output_tokens, 7);
}

TEST(BenchStream, BrokenStreamsFail) {
  const std::string token = R"({"choices": [{"text": "a"}]})";
  EXPECT_EQ(read_stream({token}).error, "the stream broke off");
  EXPECT_NE(read_stream({token, R"({"error": {"message": "gone"}})", "[DONE]"}).error.find("gone"), std::string::npos);
  EXPECT_NE(read_stream({"{"}).error, "");
  EXPECT_NE(read_stream({"[DONE]"}).error, "");
}

}  // namespace
}  // namespace millrace
