#include <algorithm>
#include <cmath>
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

// Each label's share, from scoring all of it after the prompt.
std::vector<double> brute_force(TinyEngine& tiny, const std::string& prompt, const Labels& labels) {
  std::vector<Request> requests;
  for (const std::vector<Token>& label : labels) {
    Request& request = requests.emplace_back(generation(prompt, 0));
    request.prompt.insert(request.prompt.end(), label.begin(), label.end());
    task(request).prompt_logprobs = 0;
  }
  std::vector<double> shares;
  for (const std::vector<Event>& events : tiny.run_all(requests)) {
    const std::vector<PositionLogprobs>& scores = events[0].prompt_logprobs;
    double logprob = 0;
    for (size_t i = prompt.size() - 1; i < scores.size(); ++i) logprob += scores[i].chosen.logprob;
    shares.push_back(std::exp(logprob));
  }
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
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

TEST(Labels, EqualBruteForceInAnyOrderAndInOnePassAtMost) {
  const std::vector<Labels> sets = {label_set({"bill", "billing dispute", "other"}),
                                    label_set({"aaa", "aab", "aba", "abb", "baa", "bac", "ccc", "ccdd", "ccde"}),
                                    label_set({"card a", "card b", "card ", "card bb"}), label_set({"only"})};
  for (const float logit_scale : {2.0F, 40.0F}) {
    TinyEngine tiny({.is_gpu = true, .step_tokens = 7, .logit_scale = logit_scale});
    for (Labels labels : sets) {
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
