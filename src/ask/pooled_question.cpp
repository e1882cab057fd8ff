// A question for a model that pools: its answer is a vector, or what a head makes of one.
#include <algorithm>

#include "ask/cuts.h"
#include "ask/engine_question.h"
#include "base/decimal.h"
#include "base/json.h"

namespace millrace {
namespace {

class PooledQuestion final : public EngineQuestion {
 public:
  PooledQuestion(Question question, EngineView engine)
      : question_(std::move(question)),
        engine_(std::move(engine)),
        adapter_(adapter_index(engine_.options(), question_.adapter)),
        use_(question_.wanted == Wanted::vector || !question_.examples.empty() ? PooledUse::vector
                                                                               : PooledUse::classes) {
    check_pooled_use(engine_, use_, input_of(std::vector<std::string>(question_.placeholders().size())));
  }

  PreparedRow prepare(std::vector<std::string> values, uint64_t /*number*/) const override {
    try {
      return prepared(input_of(values));
    } catch (const TextTooLong& error) {
      if (question_.overflow != Overflow::fail) return shortened(std::move(values));
      throw TextTooLong(
          fmt::format(
              "the row is too long: it has {} tokens, and the model reads {}. --truncate COLUMN shortens such rows.",
              error.tokens, engine_.info().max_model_len),
          "", error.tokens);
    }
  }

  void conclude(Event event, Answer& answer) const override {
    if (question_.wanted == Wanted::vector) {
      answer.value = std::move(event.embedding);
    } else if (question_.wanted == Wanted::label) {
      head_.empty() ? pick_label(question_, event.embedding, answer)
                    : pick_label(question_, head_, std::move(event.embedding), answer);
    } else if (question_.wanted == Wanted::score) {
      answer.value = JsonText{dump_json(shortest_decimal(event.embedding.front()))};
    } else {
      Json::object_t scores;
      for (size_t i = 0; i < event.embedding.size(); ++i)
        scores.emplace_back(engine_.info().pooling.labels[i], shortest_decimal(event.embedding[i]));
      answer.value = JsonText{dump_json(scores)};
    }
  }

  std::vector<Request> lessons() const override {
    std::vector<Request> requests;
    for (const Example& example : question_.examples) {
      PooledInput input = settings();
      input.text = example.prompt;
      if (question_.overflow != Overflow::fail) input.cut_to = INT32_MAX;
      try {
        requests.push_back(prepared(input).request);
      } catch (const TextTooLong& error) {
        fail("--examples: row {}: {}. --truncate COLUMN shortens such rows", requests.size() + 1, error.what());
      }
    }
    return requests;
  }

  void learn(std::span<const Event> events) override {
    FeatureRows vectors;
    for (const Event& event : events) vectors.add(event.embedding);
    HeadFitter fitter(vectors, static_cast<int>(question_.labels.size()));
    for (size_t row = 0; const int label : labels_of_examples(question_, question_.examples))
      fitter.add(vectors[row++], label);
    head_ = fitter.fit(/*most_steps=*/200);
  }

 private:
  PooledInput settings() const {
    return {.pooling = question_.pooling, .prompt_name = question_.prompt_name, .dimensions = question_.dimensions};
  }

  PooledInput input_of(std::span<const std::string> values) const {
    PooledInput input = settings();
    input.text = question_.prompt.fill(values);
    input.pair = question_.second_text(values);
    return input;
  }

  PreparedRow prepared(const PooledInput& input) const {
    PooledRequest made = make_pooled_request(engine_, use_, input);
    made.request.adapter = adapter_;
    return {std::move(made.request), made.truncated};
  }

  // Where the long value ends the text, cutting tokens gives just what the model's own library would read.
  PreparedRow shortened(std::vector<std::string> values) const {
    const std::string whole = values[question_.shortened.front()];
    const auto input_with = [&](std::string_view part) {
      for (const size_t placeholder : question_.shortened) values[placeholder] = part;
      return input_of(values);
    };
    const Fits fits = [&](std::string_view part) {
      try {
        prepared(input_with(part));
        return true;
      } catch (const TextTooLong&) {
        return false;
      }
    };
    const bool ends_text = !question_.pair && question_.shortened == std::vector{values.size() - 1} &&
                           question_.prompt.ends_with_placeholder() && fits("");
    PooledInput input = input_with(std::string_view(whole).substr(
        0, ends_text ? whole.size() : longest_fitting_start(whole, size_t{2} * engine_.info().max_model_len, fits)));
    if (ends_text) input.cut_to = INT32_MAX;
    return {prepared(input).request, /*truncated=*/true};
  }

  Question question_;
  EngineView engine_;
  int adapter_;
  PooledUse use_;
  LinearHead head_;
};

}  // namespace

std::unique_ptr<EngineQuestion> make_pooled_question(Question question, const EngineView& engine) {
  return std::make_unique<PooledQuestion>(std::move(question), engine);
}

}  // namespace millrace
