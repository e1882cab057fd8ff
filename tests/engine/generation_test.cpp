#include "engine/generation.h"

#include <algorithm>
#include <set>

#include "tiny_engine.h"

namespace millrace::testing {
namespace {

// Every test runs with and without a step in flight.
class Generating : public ::testing::TestWithParam<bool> {
 protected:
  TinyEngine tiny{{.is_gpu = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(, Generating, ::testing::Bool(), [](const auto& test) { return test.param ? "gpu" : "cpu"; });

TEST_P(Generating, ScoringAnAnswerGivesTheLogprobsItWasGeneratedWith) {
  Request request = generation("The mill stands by the river.", 20);
  task(request).logprobs = 3;
  const Event answer = tiny.run(request);
  ASSERT_EQ(answer.tokens.size(), 20U);
  EXPECT_EQ(answer.finish, FinishReason::length);
  EXPECT_EQ(tiny.engine->stats().steps, 20);

  const size_t prompt = request.prompt.size();
  request.prompt.insert(request.prompt.end(), answer.tokens.begin(), answer.tokens.end());
  task(request).max_tokens = 0;
  task(request).prompt_logprobs = 3;
  const Event scored = tiny.run(request);
  ASSERT_EQ(scored.prompt_logprobs.size(), request.prompt.size() - 1);
  EXPECT_TRUE(scored.tokens.empty());
  for (size_t i = 0; i < answer.tokens.size(); ++i) {
    const PositionLogprobs& position = scored.prompt_logprobs[prompt - 1 + i];
    EXPECT_EQ(position.chosen.token, answer.tokens[i]);
    EXPECT_EQ(position.top.at(0).token, answer.tokens[i]);
    EXPECT_EQ(position.chosen.logprob, answer.logprobs.at(i).chosen.logprob);
  }
}

TEST_P(Generating, EveryEndTokenStopsUnlessIgnoredOrTooEarly) {
  for (const Token end : {kEndOfText, kEndOfTurn}) {
    Request request = generation("Hi", 6);
    task(request).sampling.logit_bias = {{end, 200}, {'a', 100}};
    task(request).skip_special_tokens = false;
    EXPECT_EQ(tiny.run(request).tokens, std::vector<Token>(6, end));

    task(request).ignore_eos = false;
    task(request).min_tokens = 2;
    const Event event = tiny.run(request);
    EXPECT_EQ(event.tokens, (std::vector<Token>{'a', 'a', end}));
    EXPECT_EQ(event.text, "aa");
    EXPECT_EQ(event.finish, FinishReason::stop);
  }
  Request request = generation("Hi", 6);
  task(request).sampling.logit_bias = {{'a', 100}};
  task(request).stop_tokens = {'a'};
  EXPECT_EQ(tiny.run(request).tokens.size(), 1U);
}

TEST_P(Generating, AStopStringDropsWhatFollowsIt) {
  Request request = generation("Hi", 100);
  task(request).sampling.logit_bias = {{'a', 900}, {'b', 800}, {'c', 700}, {'d', 600}};
  task(request).sampling.presence_penalty = 500;
  task(request).stop = {"cd"};
  for (const bool stream : {false, true}) {
    task(request).stream = stream;
    const Event event = tiny.run(request);
    EXPECT_EQ(event.text, "ab");
    EXPECT_EQ(event.tokens, byte_tokens("abcd"));
    EXPECT_EQ(event.finish, FinishReason::stop);
  }
  task(request).max_tokens = 3;
  EXPECT_EQ(tiny.run(request).text, "abc");
}

TEST_P(Generating, OnlyTheRepetitionPenaltyCountsThePrompt) {
  Request request = generation("a", 5);
  task(request).sampling.logit_bias = {{'a', 1000}, {'b', 750}};
  task(request).sampling.frequency_penalty = 100;
  EXPECT_EQ(tiny.run(request).text, "aaaba");
  task(request).sampling.frequency_penalty = 0;
  task(request).sampling.repetition_penalty = 2;
  EXPECT_EQ(tiny.run(request).text, "baaaa");
}

TEST_P(Generating, ChoicesHaveStreamsOfTheirOwnAndShareThePrompt) {
  Request request = generation(std::string(40, 'x'), 8);
  task(request).sampling.temperature = 1;
  task(request).sampling.seed = 7;
  task(request).n = 4;
  task(request).prompt_logprobs = 0;
  const std::vector<Event> choices = tiny.run_all({request})[0];
  EXPECT_EQ(tiny.device->scored_rows, 39);

  request.number = 99;
  const std::vector<Event> again = tiny.run_all({request})[0];
  std::set<std::vector<Token>> distinct;
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(choices[i].prompt_logprobs.size(), 39U);
    EXPECT_EQ(fingerprint(choices[i]), fingerprint(again[i]));
    distinct.insert(choices[i].tokens);
  }
  EXPECT_EQ(distinct.size(), 4U);

  task(request).sampling.seed.reset();
  const Event unseeded = tiny.run(request);
  EXPECT_EQ(tiny.run(request).tokens, unseeded.tokens);
  ++request.number;
  EXPECT_NE(tiny.run(request).tokens, unseeded.tokens);
}

TEST_P(Generating, StopsARowThatOnlyRepeatsItself) {
  Request request = generation("Hi", 150);
  task(request).sampling.logit_bias = {{'a', 100}};
  task(request).stop_on_repetition = true;
  const Event event = tiny.run(request);
  EXPECT_EQ(event.finish, FinishReason::repetition);
  EXPECT_EQ(event.tokens.size(), 128U);
}

TEST(Generation, ScoresCandidatesAtEveryPositionOfAChunkedPrompt) {
  TinyEngine tiny({.is_gpu = true, .step_tokens = 7});
  Request request = generation("The wheel turns while the water runs.", 0);
  task(request).prompt_logprobs = 3;
  const Event plain = tiny.run(request);
  for (const PositionLogprobs& position : plain.prompt_logprobs) {
    task(request).prompt_candidates.push_back({position.top[2].token, position.chosen.token});
  }
  const Event scored = tiny.run(request);
  for (size_t i = 0; i < plain.prompt_logprobs.size(); ++i) {
    const PositionLogprobs& position = scored.prompt_logprobs.at(i);
    EXPECT_EQ(position.top.at(0).token, plain.prompt_logprobs[i].top[0].token);
    EXPECT_EQ(position.candidates.at(0).logprob, plain.prompt_logprobs[i].top[2].logprob);
    EXPECT_EQ(position.candidates.at(1).logprob, plain.prompt_logprobs[i].chosen.logprob);
  }
  task(request).prompt_candidates.pop_back();
  EXPECT_THROW(tiny.engine->submit(request, [](const Event&) {}), Error);
}

TEST(Repetition, NeedsFourRoundsOfALongLoop) {
  std::vector<Token> tokens;
  for (int i = 0; i < 400; ++i) {
    EXPECT_FALSE(ends_in_loop(tokens));
    tokens.push_back(i % 100);
  }
  EXPECT_TRUE(ends_in_loop(tokens));
  tokens[200] = 7;
  EXPECT_FALSE(ends_in_loop(tokens));
}

}  // namespace
}  // namespace millrace::testing
