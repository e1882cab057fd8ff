#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "tiny_engine.h"

namespace millrace::testing {
namespace {

using Labels = std::vector<std::vector<Token>>;

Labels label_set(const std::vector<std::string>& names) {
  Labels labels;
  for (const std::string& name : names) labels.emplace_back(byte_tokens(name)).push_back(kEndOfTurn);
  return labels;
}

Request choice(const std::string& prompt, const Labels& labels) {
  return {.prompt = byte_tokens(prompt), .task = Choose{std::make_shared<const Labels>(labels)}};
}

Request choice(const std::string& prompt, const Labels& labels, Choose how) {
  how.labels = std::make_shared<const Labels>(labels);
  return {.prompt = byte_tokens(prompt), .task = how};
}

// The log-probability of each token of each label, from scoring all of it after the prompt.
std::vector<std::vector<double>> token_scores(TinyEngine& tiny, const std::string& prompt, const Labels& labels) {
  std::vector<Request> requests;
  for (const std::vector<Token>& label : labels) {
    Request& request = requests.emplace_back(generation(prompt, 0));
    request.prompt.insert(request.prompt.end(), label.begin(), label.end());
    task(request).prompt_logprobs = 0;
  }
  std::vector<std::vector<double>> result;
  for (const std::vector<Event>& events : tiny.run_all(requests)) {
    const std::vector<PositionLogprobs>& scores = events[0].prompt_logprobs;
    result.emplace_back();
    for (size_t i = prompt.size() - 1; i < scores.size(); ++i) result.back().push_back(scores[i].chosen.logprob);
  }
  return result;
}

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

// Each label's share.
std::vector<double> brute_force(TinyEngine& tiny, const std::string& prompt, const Labels& labels) {
  std::vector<double> shares;
  for (const std::vector<double>& scores : token_scores(tiny, prompt, labels))
    shares.push_back(std::exp(sum_of(scores)));
  const double total = sum_of(shares);
  for (double& share : shares) share /= total;
  return shares;
}

// The positions of one pass over the tree: every proper prefix of a label.
int64_t tree_positions(const Labels& labels) {
  std::set<std::vector<Token>> prefixes;
  for (const std::vector<Token>& label : labels) {
    for (auto end = label.begin(); end != label.end(); ++end) prefixes.emplace(label.begin(), end);
  }
  return std::ssize(prefixes);
}

std::vector<Labels> label_sets() {
  return {label_set({"bill", "billing dispute", "other"}),
          label_set({"aaa", "aab", "aba", "abb", "baa", "bac", "ccc", "ccdd", "ccde"}),
          label_set({"card a", "card b", "card ", "card bb"}), label_set({"only"})};
}

TEST(Labels, EqualBruteForceInAnyOrderAndInOnePassAtMost) {
  for (const float logit_scale : {2.0F, 40.0F}) {
    TinyEngine tiny({.is_gpu = true, .step_tokens = 7, .logit_scale = logit_scale});
    for (Labels labels : label_sets()) {
      for (const std::string prompt : {"?", "Which team?"}) {
        const std::vector<double> shares = brute_force(tiny, prompt, labels);
        tiny.device->scored_rows = 0;
        const Event event = tiny.run(choice(prompt, labels));
        EXPECT_LE(tiny.device->scored_rows, tree_positions(labels));
        EXPECT_EQ(event.label, std::ranges::max_element(shares) - shares.begin());
        EXPECT_NEAR(event.confidence, shares.at(event.label), 0.0051);

        std::ranges::reverse(labels);
        const Event reversed = tiny.run(choice(prompt, labels));
        EXPECT_EQ(reversed.label, std::ssize(labels) - 1 - event.label);
        EXPECT_EQ(reversed.confidence, event.confidence);
      }
    }
    EXPECT_EQ(tiny.engine->stats().used_pages, 0);
  }
}

TEST(Labels, GiveEveryScoreTheRunnerUpAndTheirTotal) {
  for (const float logit_scale : {2.0F, 40.0F}) {
    TinyEngine tiny({.is_gpu = true, .step_tokens = 7, .logit_scale = logit_scale});
    for (const Labels& labels : label_sets()) {
      std::vector<double> logprobs;
      double total = 0;
      for (const std::vector<double>& scores : token_scores(tiny, "Which?", labels)) {
        total += std::exp(logprobs.emplace_back(sum_of(scores)));
      }
      const int64_t before = tiny.engine->stats().output_tokens;
      const Event all = tiny.run(choice("Which?", labels, {.all_scores = true}));
      ASSERT_EQ(all.label_logprobs.size(), labels.size());
      for (size_t i = 0; i < labels.size(); ++i) EXPECT_NEAR(all.label_logprobs[i], logprobs[i], 1e-3);
      EXPECT_EQ(all.label_tokens, tree_positions(labels));
      EXPECT_EQ(tiny.engine->stats().output_tokens - before, all.label_tokens);
      if (labels.size() == 1) continue;

      logprobs[all.label] = -HUGE_VAL;
      const auto second = std::ranges::max_element(logprobs);
      for (const Event& event : {all, tiny.run(choice("Which?", labels, {.runner_up = true}))}) {
        EXPECT_EQ(event.runner_up, second - logprobs.begin());
        EXPECT_NEAR(event.runner_up_confidence, std::exp(*second) / total, 0.0051);
        EXPECT_NEAR(event.labels_probability.value_or(-1), total, 0.05 * total + 1e-38);
      }
    }
  }
}

TEST(Labels, GreedyTakesTheLikeliestAllowedTokenUntilOneLabelIsLeft) {
  TinyEngine tiny({.is_gpu = true, .step_tokens = 3, .logit_scale = 10});
  for (const Labels& labels : label_sets()) {
    for (const std::string prompt : {"?", "Which team?", "a", "bb", "Why"}) {
      const std::vector<std::vector<double>> scores = token_scores(tiny, prompt, labels);
      std::vector<int> left(labels.size());
      std::iota(left.begin(), left.end(), 0);
      double share = 1;
      int depth = 0;
      for (; left.size() > 1; ++depth) {
        std::map<Token, double> allowed;
        for (const int label : left) allowed[labels[label][depth]] = std::exp(scores[label][depth]);
        const auto best = *std::ranges::max_element(allowed, {}, [](const auto& entry) { return entry.second; });
        double total = 0;
        for (const auto& [token, probability] : allowed) total += probability;
        share *= best.second / total;
        std::erase_if(left, [&](int label) { return labels[label][depth] != best.first; });
      }
      const Event event = tiny.run(choice(prompt, labels, {.greedy = true}));
      EXPECT_EQ(event.label, left[0]);
      EXPECT_NEAR(event.confidence, share, 1e-4);
      EXPECT_EQ(event.label_tokens, depth);
    }
  }
  EXPECT_EQ(tiny.engine->stats().used_pages, 0);
  EXPECT_TRUE(fails_with(
      [&] { tiny.engine->submit(choice("?", {{1}, {2}}, {.greedy = true, .all_scores = true}), {}); }, "greedy"));
}

TEST(Labels, AConfidentModelPaysForLittleMoreThanTheWinner) {
  TinyEngine tiny({.logit_scale = 400});
  const std::vector<Token> favourite = tiny.run(generation("Which team?", 6)).tokens;
  Labels labels = {favourite};
  for (Token first = 0; std::ssize(labels) < 77; ++first) {
    if (first != favourite[0]) labels.push_back({first, 'x', 'y', 'z', kEndOfTurn});
  }
  const Event event = tiny.run(choice("Which team?", labels));
  EXPECT_EQ(event.label, 0);
  EXPECT_LT(tiny.device->scored_rows, tree_positions(labels) / 10);
}

TEST(Labels, AModelAtALossLeavesLongLabelsUnfinished) {
  TinyEngine tiny({.is_gpu = true, .step_tokens = 7, .logit_scale = 2});
  const Labels labels = label_set({"fee", "tax", "a lost or stolen card", "cash withdrawal charge", "exchange rate"});
  const std::vector<double> shares = brute_force(tiny, "Which?", labels);
  const Event event = tiny.run(choice("Which?", labels));
  EXPECT_EQ(event.label, std::ranges::max_element(shares) - shares.begin());
  EXPECT_NEAR(event.confidence, shares.at(event.label), 0.0051);
  EXPECT_LT(event.label_tokens, tree_positions(labels) / 2);
  EXPECT_EQ(tiny.engine->stats().used_pages, 0);
}

TEST(Labels, AreChecked) {
  TinyEngine tiny;
  const auto refuses = [&](const Labels& labels, std::string_view message) {
    return fails_with([&] { tiny.engine->submit(choice("?", labels), {}); }, message);
  };
  EXPECT_TRUE(refuses({}, "no labels"));
  EXPECT_TRUE(refuses({{1}, {}}, "label 2 is empty"));
  EXPECT_TRUE(refuses({{1}, {9999}}, "label 2"));
  EXPECT_TRUE(refuses({{1, 2}, {3}, {1}}, "labels 3 and 1"));
  EXPECT_TRUE(refuses({{1, 2}, {1, 2}}, "labels 1 and 2"));
  EXPECT_TRUE(refuses({{1}, std::vector<Token>(kTinyContext, 2)}, "the longest label"));
}

}  // namespace
}  // namespace millrace::testing
