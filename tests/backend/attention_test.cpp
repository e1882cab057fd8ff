// The reference takes each sequence whole and alone; the device takes them in the script's ragged steps.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "backend/attention_script.h"
#include "backend/suite.h"

namespace millrace::testing {
namespace {

constexpr float kScoreDeviation = 2;
constexpr int kValueOutlierChannel = 5;

struct AttentionCase {
  int head_dim;
  int group;                  // Query heads for each key head.
  DType cache = DType::bf16;  // On a GPU, all but fp8 mean the type of its activations.
  int kv_heads = 2;
  int window = 0;  // Adds a second layer group, with this window.
  float soft_cap = 0;
  bool norms = false;
  bool long_rope = false;
  bool outliers = false;
  bool fp8_out = false;
  bool stale_nans = false;
  bool replay = false;
  int turned = -1;  // The values of a head that RoPE turns, if not all.
  bool grows = false;
  bool shares_cache = false;  // And norms its values.
  bool sinks = false;
  bool both_ways = false;

  std::string name() const {
    return fmt::format("d={} heads={}/{}{}{}{}{}{}{}{}{}{}{}{}{}{}{}", head_dim, group * kv_heads, kv_heads,
                       cache == DType::bf16 ? "" : fmt::format(" {}", dtype_name(cache)),
                       window > 0 ? fmt::format(" window={}", window) : "", soft_cap > 0 ? " cap" : "",
                       norms ? " norms" : "", long_rope ? " long_rope" : "", outliers ? " outliers" : "",
                       fp8_out ? " fp8_out" : "", stale_nans ? " stale_nans" : "", replay ? " replay" : "",
                       turned >= 0 ? fmt::format(" turned={}", turned) : "", grows ? " grows" : "",
                       shares_cache ? " shared" : "", sinks ? " sinks" : "", both_ways ? " both_ways" : "");
  }
};

// Prefill, chunks and decode in the same steps. Sequence 3 reads pages that sequence 0 fills in the same step, and
// sequence 4 forks from it inside a page.
Script mixed_script(int prompt, int chunk) {
  const std::vector<ScriptChunk> decode = {{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}};
  return {.sequences = {{}, {}, {}, {0, prompt / 32 * 16}, {0, prompt}, {}},
          .steps = {{{3, 9}, {0, prompt}, {1, 1}, {2, 16}},
                    {{0, 1}, {1, 33}, {2, 1}, {3, 1}, {4, 1}},
                    decode,
                    {{1, 1}, {0, chunk}, {5, 13}, {2, 2}, {4, 5}},
                    decode,
                    decode,
                    {{0, 1}},
                    {{0, 1}}}};
}

// Many sequences behind one prefix, a few behind a part of it, and one that shares nothing.
Script crowd_script(int prefix, int crowd) {
  Script script{.sequences = {{}, {}}, .steps = {{{0, prefix}, {1, 21}}, {}, {{1, 1}}}};
  for (int i = 0; i < crowd; ++i) {
    script.sequences.push_back({0, i % 7 == 6 ? prefix / 32 * 16 : prefix});
    script.steps[1].push_back({i + 2, 1 + i % 19});
    script.steps[2].push_back({i + 2, 1});
  }
  script.steps.push_back(script.steps.back());
  return script;
}

AttentionSpec attention_spec(const AttentionCase& test, const Configuration& configuration) {
  AttentionSpec spec{.heads = test.group * test.kv_heads,
                     .kv_heads = test.kv_heads,
                     .head_dim = test.head_dim,
                     .rope_scale = test.long_rope ? 1.19F : 1};
  spec.scale = kScoreDeviation / std::sqrt(static_cast<float>(test.head_dim)) / (spec.rope_scale * spec.rope_scale);
  spec.soft_cap = test.soft_cap;
  const bool native = configuration.is_gpu || configuration.options.dtype == DType::f32;
  spec.cache_dtype = native && test.cache != DType::fp8 ? configuration.options.dtype : test.cache;
  spec.window = test.window;
  spec.both_ways = test.both_ways;
  spec.query_growth = test.grows ? 0.1F : 0;
  spec.growth_period = 30;
  spec.rope_frequencies.clear();
  for (int set = 0; set < (test.long_rope ? 2 : 1); ++set) {
    auto& frequencies = spec.rope_frequencies.emplace_back();
    for (int d = 0; d < (test.turned < 0 ? test.head_dim : test.turned); d += 2)
      frequencies.push_back(std::pow(1e6, -1.0 * d / test.head_dim) / (1 + set));
  }
  return spec;
}

// As in real models: one slowly turning channel of the keys, and one of the values, is far larger than the rest.
void add_outliers(const AttentionSpec& spec, Matrix& qkv) {
  for (int row = 0; row < qkv.rows; ++row) {
    const auto head = [&](int index) { return qkv[row].subspan(index * spec.head_dim, spec.head_dim); };
    for (int h = 0; h < spec.heads; ++h) {
      head(h).back() /= 200;
      head(h)[spec.head_dim / 2 - 1] /= 200;
    }
    for (int h = 0; h < spec.kv_heads; ++h) {
      head(spec.heads + h).back() += 200;
      head(spec.heads + spec.kv_heads + h)[kValueOutlierChannel] += 600;
    }
  }
}

AttentionInputs attention_inputs(const AttentionCase& test, const Script& script, const Configuration& configuration) {
  AttentionInputs inputs{.spec = attention_spec(test, configuration), .fp8_out = test.fp8_out, .replay = test.replay};
  inputs.norms_values = inputs.shares_cache = test.shares_cache;
  inputs.stale_byte = test.stale_nans ? 0xFF : 0x45;
  const std::vector<int> tokens = script.own_tokens();
  Matrix qkv = random_matrix(std::reduce(tokens.begin(), tokens.end()),
                             (test.group + 2) * test.kv_heads * test.head_dim, 20, test.norms ? 0.3F : 1);
  if (test.outliers) add_outliers(inputs.spec, qkv);
  inputs.qkv = configuration.representable(std::move(qkv));
  if (test.sinks) inputs.sinks = random_matrix(1, inputs.spec.heads, 23, 3, 2).values;
  if (test.norms) {
    inputs.q_norm = random_matrix(1, test.head_dim, 21, 0.2F, 1).values;
    inputs.k_norm = random_matrix(1, test.head_dim, 22, 0.2F, 1).values;
  }
  return inputs;
}

const Matrix& exact_attention(const std::string& name, const Script& script, AttentionInputs inputs) {
  static std::map<std::string, Matrix> results;
  Matrix& result = results[name];
  if (inputs.spec.cache_dtype != DType::fp8) inputs.spec.cache_dtype = DType::f32;
  inputs.shares_cache = false;
  if (result.rows == 0) result = run_script(reference_configuration(), script.one_at_a_time(false), inputs).out;
  return result;
}

// Rounding queries and keys moves scores, and so probabilities, in proportion to the scores' size; rounding
// probabilities and values adds to that. Both scale with the size of the head's output.
Expected expect_attention(const Matrix& exact, const AttentionSpec& spec, DType activations, DType out) {
  const float relative = (1 + kScoreDeviation) * (roundoff(activations) + roundoff(spec.cache_dtype)) / 2;
  Expected expected(exact);
  expected.worst_ratio = 12;  // The tail is long: where two keys compete, one score's error moves the whole head.
  for_each_row(exact.rows, exact.cols, [&](int row) {
    for (int first = 0; first < exact.cols; first += spec.head_dim) {
      const auto head = exact[row].subspan(first, spec.head_dim);
      const float typical = root_mean_square(head.subspan(kValueOutlierChannel + 1));
      for (int d = 0; d < spec.head_dim; ++d) {
        expected.errors[row][first + d] = relative * (typical + std::fabs(head[d]) / 2);
      }
    }
  });
  expected.allow_rounding(out);
  return expected;
}

void check_attention(Cases& cases, const char* script_name, const Script& script,
                     const std::vector<AttentionCase>& tests) {
  for (const AttentionCase& test : tests) {
    const std::string name = fmt::format("{} {}", script_name, test.name());
    cases.run(name, [&] {
      Configuration configuration = cases.configuration;
      const AttentionInputs inputs = attention_inputs(test, script, configuration);
      const Matrix& exact = exact_attention(fmt::format("{} {}", name, configuration.is_gpu), script, inputs);
      const AttentionResult got = run_script(configuration, script, inputs);
      const DType activations = configuration.is_gpu ? configuration.options.dtype : DType::f32;
      const Expected expected = expect_attention(exact, inputs.spec, activations, got.dtype);
      Verdict verdict = compare(got.out, expected);
      if (!verdict.passed) {
        const std::vector<int> tokens = script.own_tokens();
        verdict.text += " (sequences end at rows";
        for (int i = 0, row = 0; i < 6; ++i) verdict.text += fmt::format(" {}", (row += tokens[i]) - 1);
        verdict.text += fmt::format("; groups of {})", inputs.qkv.rows);
      }
      cases.check("steps", verdict);
      if (!verdict.passed || !configuration.options.deterministic || test.both_ways) return;
      configuration.options.threads = 1;
      const Matrix rechunked = run_script(configuration, script.one_at_a_time(true), inputs).out;
      cases.check("bits in other chunks", compare_exactly(rechunked, got.out));
    });
  }
}

CONFORMANCE_TEST(AttentionHeads) {
  using enum DType;
  std::vector<AttentionCase> tests = {{64, 3},           {64, 7, f16, 1},  {96, 1, bf16, 3},  {128, 4},
                                      {128, 7, bf16, 1}, {256, 2, f16},    {64, 4, fp8},      {96, 1, fp8},
                                      {128, 3, fp8},     {256, 2, fp8, 1}, {512, 8, bf16, 1}, {512, 16, fp8, 1},
                                      {128, 12},         {256, 6}};
  if (!cases.configuration.is_gpu) tests.insert(tests.end(), {{24, 2}, {16, 30, fp8, 1}});
  check_attention(cases, "mixed", mixed_script(70, cases.configuration.is_gpu ? 150 : 20), tests);
}

CONFORMANCE_TEST(AttentionOptions) {
  check_attention(cases, "mixed", mixed_script(70, cases.configuration.is_gpu ? 150 : 20),
                  {{.head_dim = 64, .group = 2, .window = 8},
                   {.head_dim = 96, .group = 1, .window = 47, .long_rope = true},
                   {.head_dim = 256, .group = 2, .kv_heads = 1, .window = 32, .soft_cap = 3},
                   {.head_dim = 128, .group = 2, .norms = true},
                   {.head_dim = 64, .group = 1, .outliers = true},
                   {.head_dim = 128, .group = 2, .cache = DType::fp8, .outliers = true},
                   {.head_dim = 64, .group = 2, .cache = DType::fp8, .window = 17, .soft_cap = 3, .norms = true},
                   {.head_dim = 64, .group = 3, .fp8_out = true},
                   {.head_dim = 64, .group = 2, .window = 20, .replay = true},
                   {.head_dim = 256, .group = 4, .kv_heads = 1, .norms = true, .turned = 64},
                   {.head_dim = 128, .group = 3, .cache = DType::fp8, .long_rope = true, .turned = 96},
                   {.head_dim = 64, .group = 2, .turned = 0},
                   {.head_dim = 64, .group = 2, .grows = true},
                   {.head_dim = 256, .group = 2, .kv_heads = 1, .window = 20, .norms = true, .shares_cache = true},
                   {.head_dim = 512, .group = 2, .kv_heads = 1, .norms = true, .shares_cache = true}});
}

// The script's last steps have one row, whose heads several blocks finish together.
CONFORMANCE_TEST(AttentionOfALoneRow) {
  check_attention(
      cases, "long", mixed_script(cases.configuration.is_gpu ? 600 : 40, 20),
      {{.head_dim = 128, .group = 5, .kv_heads = 4, .fp8_out = true}, {.head_dim = 128, .group = 5, .kv_heads = 4}});
}

CONFORMANCE_TEST(AttentionSinks) {
  const bool is_gpu = cases.configuration.is_gpu;
  const std::vector<AttentionCase> tests = {
      {.head_dim = 64, .group = 8, .window = 20, .sinks = true},
      {.head_dim = 64, .group = 8, .cache = DType::fp8, .kv_heads = 1, .sinks = true}};
  check_attention(cases, "mixed", mixed_script(70, 20), tests);
  if (is_gpu) check_attention(cases, "long", mixed_script(2100, 300), tests);
  check_attention(cases, "crowd", crowd_script(is_gpu ? 520 : 40, is_gpu ? 40 : 7), tests);
}

CONFORMANCE_TEST(AttentionBothWays) {
  const int longest = cases.configuration.is_gpu ? 900 : 90;
  const Script whole = {.sequences = std::vector<ScriptSequence>(6),
                        .steps = {{{0, longest}, {1, 1}, {2, 17}}, {{3, 1}}, {{4, 64}, {5, 2}}}};
  check_attention(
      cases, "whole", whole,
      {{.head_dim = 256, .group = 3, .kv_heads = 1, .window = longest / 3, .norms = true, .both_ways = true},
       {.head_dim = 64, .group = 2, .window = 9, .stale_nans = true, .both_ways = true}});
}

// A page that a failed request left full of NaNs must not spoil the next one to use it.
CONFORMANCE_TEST(AttentionIgnoresStaleSlots) {
  check_attention(cases, "mixed", mixed_script(70, 20),
                  {{.head_dim = 64, .group = 2, .window = 8, .stale_nans = true},
                   {.head_dim = 128, .group = 1, .cache = DType::fp8, .stale_nans = true}});
}

CONFORMANCE_TEST(AttentionLongContexts) {
  if (!cases.configuration.is_gpu) {
    return check_attention(cases, "long", mixed_script(330, 90),
                           {{.head_dim = 64, .group = 2, .kv_heads = 1, .window = 127}});
  }
  check_attention(cases, "long", mixed_script(2100, 930),
                  {{.head_dim = 128, .group = 4, .kv_heads = 1},
                   {.head_dim = 128, .group = 4, .cache = DType::fp8, .kv_heads = 1, .fp8_out = true},
                   {.head_dim = 64, .group = 3, .replay = true},
                   {.head_dim = 96, .group = 1, .window = 2047, .long_rope = true},
                   {.head_dim = 96, .group = 1, .cache = DType::fp8},
                   {.head_dim = 256, .group = 2, .kv_heads = 1, .window = 1000, .soft_cap = 3},
                   {.head_dim = 256, .group = 2, .cache = DType::fp8, .kv_heads = 1, .soft_cap = 50},
                   {.head_dim = 512, .group = 2, .kv_heads = 1},
                   {.head_dim = 64, .group = 16, .kv_heads = 1}});
}

CONFORMANCE_TEST(AttentionSharedPrefix) {
  const bool large = cases.configuration.is_gpu;
  check_attention(cases, "crowd", large ? crowd_script(1040, 150) : crowd_script(48, 12),
                  {{.head_dim = 128, .group = 4, .kv_heads = 1},
                   {.head_dim = 64, .group = 3, .cache = DType::fp8, .replay = true},
                   {.head_dim = 96, .group = 1, .window = large ? 600 : 30},
                   {.head_dim = 256, .group = 2, .kv_heads = 1, .soft_cap = 3}});
}

}  // namespace
}  // namespace millrace::testing
