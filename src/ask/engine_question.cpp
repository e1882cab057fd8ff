#include "ask/engine_question.h"

#include <algorithm>
#include <numeric>

#include "ask/model_fit.h"
#include "base/decimal.h"
#include "base/json.h"

namespace millrace {

std::unique_ptr<EngineQuestion> make_engine_question(Question question, const EngineView& engine,
                                                     std::optional<int64_t> now) {
  if (!engine.text()) fail("--prompt needs a tokenizer, and {} has none", engine.options().model);
  fit_to_model(question, engine.info().pooling, engine.options().model);
  return question.is_pooled || question.wanted == Wanted::vector ? make_pooled_question(std::move(question), engine)
                                                                 : make_chat_question(std::move(question), engine, now);
}

void pick_label(const Question& question, std::span<const float> probabilities, Answer& answer) {
  std::vector<size_t> order(probabilities.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + 2, {},
                            [&](size_t label) { return std::pair(-probabilities[label], label); });
  answer.value = question.labels.at(order[0]).name;
  answer.confidence = shortest_decimal(probabilities[order[0]]);
  if (question.shows_runner_up)
    answer.runner_up = {question.labels.at(order[1]).name, shortest_decimal(probabilities[order[1]])};
}

void pick_label(const Question& question, const LinearHead& head, std::vector<float> features, Answer& answer) {
  const auto width = static_cast<int>(features.size());
  std::vector<float> chances = head.logits({width, std::move(features)}).values;
  softmax_in_place(chances);
  pick_label(question, chances, answer);
}

std::vector<int> labels_of_examples(const Question& question, std::span<const Example> examples) {
  const LabelFinder finder(question.labels);
  std::vector<int> labels;
  for (const Example& example : examples) labels.push_back(finder.find(example.reply));
  return labels;
}

}  // namespace millrace
