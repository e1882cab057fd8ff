// Reading configs. The arithmetic that they lead to is compared with transformers in test_families.py.
#include "model/model_spec.h"

#include "base/json.h"
#include "support/support.h"

namespace millrace {
namespace {

ModelSpec spec_with(std::string_view changes, std::string_view generation = "null") {
  Json config = parse_json(R"({"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 8, "intermediate_size": 16,
      "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 100, "max_position_embeddings": 64})",
                           "config");
  config.update(parse_json(changes, "changes"));
  return parse_model_spec(config, parse_json(generation, "generation"));
}

TEST(ModelSpec, RefusesWhatItWouldGetWrong) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"model_type": "mixtral"})", "\"mixtral\" is not supported. Millrace runs llama, mistral"},
      {R"({"model_type": null})", "model_type must be a string, but is missing"},
      {R"({"architectures": ["LlamaForTokenClassification"]})", "LlamaForTokenClassification"},
      {R"({"hidden_size": "8"})", "hidden_size must be a whole number"},
      {R"({"hidden_size": -8})", "hidden_size must be a whole number"},
      {R"({"num_attention_heads": 0})", "num_attention_heads must be at least 1"},
      {R"({"num_hidden_layers": 2000000000})", "num_hidden_layers must be at most"},
      {R"({"num_key_value_heads": 3})", "a divisor of num_attention_heads"},
      {R"({"head_dim": 5})", "head_dim must be even"},
      {R"({"hidden_act": "relu"})", "hidden_act must be silu"},
      {R"({"mlp_bias": true})", "mlp_bias is not supported"},
      {R"({"is_causal": false})", "only causal attention"},
      {R"({"partial_rotary_factor": 0.75})", "partial_rotary_factor must be 1"},
      {R"({"rope_theta": 0})", "rope_theta must be a number above 0"},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "but is \"dynamic\""},
      {R"({"rope_parameters": {"rope_type": "spiral"}})", "but is \"spiral\""},
      {R"({"rope_scaling": {"factor": 2}})", "rope_type must be a supported RoPE type"},
      {R"({"rope_scaling": {"rope_type": "llama3", "factor": 8}})", "low_freq_factor"},
      {R"({"rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}})", "a list of 2 numbers"},
      {R"({"rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {"rope_theta": 5}})", "hides"},
      {R"({"rope_parameters": {"full_attention": {"rope_theta": 9}, "sliding_attention": {"rope_theta": 5}}})",
       "differs between layer types"},
      {R"({"model_type": "gemma2", "layer_types": ["full_attention"]})", "layer_types must be"},
      {R"({"model_type": "mistral", "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]})",
       "all alike"},
      {R"({"eos_token_id": "</s>"})", "eos_token_id must be a token id"},
  };
  for (const auto& [changes, message] : cases) {
    EXPECT_TRUE(testing::fails_with([changes = changes] { spec_with(changes); }, message)) << changes;
  }
}

TEST(ModelSpec, FindsTheRopeBaseWhereverItStands) {
  for (const char* changes : {R"({"rope_theta": 100})", R"({"rope_theta": 100, "rope_scaling": {}})",
                              R"({"rope_theta": 7, "rope_parameters": {"rope_theta": 100}})",
                              R"({"rope_parameters": {"full_attention": {"rope_theta": 100}}})",
                              R"({"rope_theta": 4, "rope_scaling": {"rope_type": "divisors", "factors": [1, 5]}})"}) {
    EXPECT_EQ(spec_with(changes).attention.rope_frequencies, (std::vector<std::vector<float>>{{1, 0.1F}})) << changes;
  }
}

TEST(ModelSpec, GroupsLayersByWindow) {
  const ModelSpec spec = spec_with(R"({"model_type": "gemma2", "num_hidden_layers": 3, "sliding_window": 8})");
  EXPECT_EQ(spec.attention.windows, (std::vector{8, 0}));
  EXPECT_EQ(spec.cache_slabs, 2);
  std::vector<std::pair<int, int>> slots;
  slots.reserve(spec.cache_slots.size());
  for (const CacheSlot& slot : spec.cache_slots) slots.emplace_back(slot.group, slot.slab);
  EXPECT_EQ(slots, (std::vector<std::pair<int, int>>{{0, 0}, {1, 0}, {0, 1}}));

  EXPECT_EQ(spec_with(R"({"model_type": "gemma2", "sliding_window": 64})").attention.windows, std::vector{0});
  EXPECT_EQ(spec_with(R"({"model_type": "mistral", "max_position_embeddings": 9000})").attention.windows,
            std::vector{4096});
}

TEST(ModelSpec, ReadsTheGenerationConfig) {
  const ModelSpec spec =
      spec_with(R"({"eos_token_id": 7})", R"({"eos_token_id": [9, 7, 100], "temperature": 0.5, "top_k": 20})");
  EXPECT_EQ(spec.stop_tokens, (std::vector<Token>{7, 9}));
  EXPECT_EQ(spec.sampling.temperature, 0.5F);
  EXPECT_EQ(spec.sampling.top_k, 20);
  EXPECT_FALSE(spec.sampling.top_p);
  EXPECT_TRUE(testing::fails_with([] { spec_with("{}", R"({"top_p": 2})"); }, "generation_config.json: top_p"));
}

TEST(ModelSpec, ReadsTheMakersConfigs) {
  struct Expected {
    const char* file;
    int head_dim;
    std::vector<int> windows;
    bool tied;
    int long_rope_from;
  };
  const std::vector<Expected> models = {
      {"mistral-7b-instruct-v0.3/config.json", 128, {0}, false, 0},
      {"llama-3.1-8b-instruct/config.json", 128, {0}, false, 0},
      {"llama-3.2-1b-instruct/config.json", 64, {0}, true, 0},
      {"llama-3.2-3b-instruct/config.json", 128, {0}, true, 0},
      {"gemma-2-2b-it/config.json", 256, {4096, 0}, true, 0},
      {"gemma-2-9b-it/config.json", 256, {4096, 0}, true, 0},
      {"phi-3-mini-4k-instruct/config.json", 96, {2047}, false, 0},
      {"phi-3-mini-128k-instruct/config.json", 96, {0}, false, 4096},
      {"phi-3-mini-128k-instruct/config.older-su.json", 96, {0}, false, 4096},
      {"phi-3.5-mini-instruct/config.json", 96, {0}, false, 4096},
      {"qwen2.5-0.5b-instruct/config.json", 64, {0}, true, 0},
      {"qwen2.5-7b-instruct/config.json", 128, {0}, false, 0},
      {"qwen3-8b/config.json", 128, {0}, false, 0},
      {"smollm2-135m-instruct/config.json", 64, {0}, true, 0},
  };
  const auto folder = testing::test_data("models");
  if (!folder) GTEST_SKIP() << "$MILLRACE_TEST_DATA/models is absent";
  for (const Expected& model : models) {
    SCOPED_TRACE(model.file);
    const ModelSpec spec = parse_model_spec(read_json_file(*folder / model.file), Json());
    EXPECT_EQ(spec.attention.head_dim, model.head_dim);
    EXPECT_EQ(spec.attention.windows, model.windows);
    EXPECT_EQ(spec.tied_embeddings, model.tied);
    EXPECT_EQ(spec.long_rope_from, model.long_rope_from);
    EXPECT_NEAR(spec.attention.rope_scale, model.long_rope_from > 0 ? 1.19024 : 1, 1e-5);
  }
}

}  // namespace
}  // namespace millrace
