#include "settings/flags.h"

#include <gtest/gtest.h>

#include "settings/engine_flags.h"
#include "support/support.h"

namespace millrace {
namespace {

using Arguments = std::vector<std::string>;

EngineOptions engine_options_of(const Arguments& arguments) {
  EngineOptions options;
  Flags flags;
  add_engine_flags(flags, options);
  EXPECT_TRUE(flags.parse(arguments));
  return options;
}

TEST(Flags, ValuesStayAsTyped) {
  const Arguments values{"[a,b]", "{}", "[[11]]", "--max_tokens", "-", "--", "-h", "", "a=b", "two words"};
  Arguments arguments;
  for (const std::string& value : values) arguments.insert(arguments.end(), {"--stop", value});
  Arguments stops;
  std::string name;
  Flags flags;
  flags.add("-s,--stop TEXT", stops, "");
  flags.add("NAME", name, "");
  arguments.insert(arguments.end(), {"--", "--odd"});
  ASSERT_TRUE(flags.parse(arguments));
  EXPECT_EQ(stops, values);
  EXPECT_EQ(name, "--odd");
}

TEST(Flags, HelpComesBeforeWhatIsMissing) {
  std::string input;
  Flags flags;
  flags.add("-i,--input FILE", input, "Where to read").required();
  EXPECT_FALSE(flags.parse({"--help"}));
  EXPECT_TRUE(testing::fails_with([&] { flags.parse({}); }, "--input is required"));
  EXPECT_EQ(flags.synopsis(), "-i FILE [flags]");
  EXPECT_NE(flags.help().find("-i, --input FILE"), std::string::npos);
}

TEST(EngineFlags, TakeVllmsSpellings) {
  const EngineOptions options = engine_options_of(
      {"--model", "org/name", "-qfp8", "--kv_cache_dtype=fp8_e4m3", "--max-model-len=32K", "--dtype=half",
       "--lora-modules", "a=x", R"({"name": "b", "path": "y=z"})", "--enable-lora", "--no-enable-prefix-caching",
       "--enable-chunked-prefill", "--memory-limit=24GiB", "--tensor_parallel_size", "1"});
  EXPECT_EQ(options.model, "org/name");
  EXPECT_EQ(options.quantization, "fp8");
  EXPECT_TRUE(options.fp8_cache);
  EXPECT_EQ(options.max_model_len, 32768);
  EXPECT_EQ(options.dtype, DType::f16);
  ASSERT_EQ(options.adapters.size(), 2U);
  EXPECT_EQ(options.adapters[1].path, "y=z");
  EXPECT_FALSE(options.prefix_caching);
  EXPECT_TRUE(options.chunked_prefill);
  EXPECT_EQ(options.memory_limit, uint64_t{24} << 30);
}

TEST(EngineFlags, MistakesAreNamed) {
  const std::pair<Arguments, const char*> cases[] = {
      {{}, "MODEL is required"},
      {{"m", "n"}, "unexpected argument \"n\""},
      {{"m", "--model", "n"}, "already given"},
      {{"m", "--quantisation", "fp8"}, "Did you mean --quantization?"},
      {{"m", "--determ"}, "there is no flag --determ"},
      {{"m", "--seed", "1", "--seed=2"}, "--seed can be given only once"},
      {{"m", "--deterministic", "--no-deterministic"}, "contradicts"},
      {{"m", "--device", "all"}, "only `millrace run` can use several"},
      {{"m", "--device", "cuda:0,cuda:1"}, "only `millrace run` can use several"},
      {{"m", "-x"}, "there is no flag -x"},
      {{"m", "--seed"}, "--seed needs a value"},
      {{"m", "--deterministic=no"}, "takes no value"},
      {{"m", "--seed", "-1"}, "--seed: expected a whole number from 0"},
      {{"m", "--threads", "2.5"}, "--threads: expected a whole number"},
      {{"m", "--gpu-memory-utilization", "90"}, "expected 0.01 to 1"},
      {{"m", "--gpu-memory-utilization", "nan"}, "expected a number"},
      {{"m", "--memory-limit", "lots"}, "such as 24GiB"},
      {{"m", "--max-model-len", "0"}, "a number of tokens"},
      {{"m", "--device", "cuda:"}, "cuda:N"},
      {{"m", "--kv-cache-dtype", "fp8_e5m2"}, "expected one of auto, fp8, fp8_e4m3"},
      {{"m", "--lora-modules", "a=x", "a=y"}, "two adapters"},
      {{"m", "--chat-template-kwargs", "[]"}, "a JSON object"},
      {{"m", "--tensor-parallel-size", "2"}, "one device"},
      {{"m", "--rope-scaling", "{}"}, "config.json"},
  };
  for (const auto& test : cases) EXPECT_TRUE(testing::fails_with([&] { engine_options_of(test.first); }, test.second));
}

TEST(EngineFlags, AreSetByKey) {
  EngineOptions options;
  Flags flags;
  add_engine_flags(flags, options, {.several_devices = true});
  EXPECT_TRUE(testing::fails_with([&] { flags.check(); }, "MODEL is required"));
  const std::pair<const char*, const char*> settings[] = {{"model", "m"},
                                                          {"seed", "1"},
                                                          {"seed", "2"},
                                                          {"deterministic", "true"},
                                                          {"deterministic", "false"},
                                                          {"parse_control_tokens", "true"},
                                                          {"parse_control_tokens", "false"},
                                                          {"enable_prefix_caching", "false"},
                                                          {"served-model-name", "a"},
                                                          {"served_model_name", "b"},
                                                          {"device", "cuda:1,cpu,cpu"}};
  for (const auto& [key, text] : settings) flags.set(key, text);
  flags.check();
  EXPECT_EQ(options.seed, 2U);
  EXPECT_FALSE(options.deterministic || options.parse_control_tokens || options.prefix_caching);
  EXPECT_EQ(options.served_model_names, (Arguments{"a", "b"}));
  EXPECT_EQ(list_devices(options), (Arguments{"cuda:1", "cpu", "cpu"}));
  EXPECT_FALSE(flags.has("no_seed"));
  EXPECT_TRUE(testing::fails_with([&] { flags.set("max_model_length", "9"); }, "Did you mean max_model_len?"));
  EXPECT_TRUE(testing::fails_with([&] { flags.set("deterministic", "1"); }, "expected true or false"));
  EXPECT_TRUE(testing::fails_with([&] { flags.set("device", "cpu,"); }, "cuda:N"));
}

TEST(EngineFlags, KnowWhatTheyRead) {
  const testing::TempDir folder;
  const std::filesystem::path config = folder.write("config.json", "{}");
  folder.write("results.json", "{}");
  EngineOptions options;
  Flags flags;
  add_engine_flags(flags, options);
  ASSERT_TRUE(flags.parse({folder.path(), "--chat-template", "t.jinja"}));
  EXPECT_EQ(flags.files_read(), (std::vector<std::filesystem::path>{config, "t.jinja"}));
}

TEST(EngineFlags, ListsAreSwept) {
  EngineSweep sweep;
  Flags flags;
  add_engine_sweep_flags(flags, sweep);
  ASSERT_TRUE(flags.parse({"a", "--quantization", "none,fp8", "b", "--kv-cache-dtype", "auto,fp8", "--seed", "7"}));
  const std::vector<EngineOptions> all = sweep.combinations();
  ASSERT_EQ(all.size(), 8U);
  EXPECT_TRUE(all[0].model == "a" && all[0].quantization.empty() && !all[0].fp8_cache);
  EXPECT_TRUE(all[7].model == "b" && all[7].quantization == "fp8" && all[7].fp8_cache && all[7].seed == 7);
}

}  // namespace
}  // namespace millrace
