#include "ask/model_fit.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"

namespace millrace {
namespace {

constexpr size_t kMostShownExamples = 1000;

class Fitting {
 public:
  Fitting(Question& question, const std::string& name, const std::set<std::string>& defaults)
      : question_(question), name_(name), defaults_(defaults) {}

  void to_chat_model() {
    reason_ = "which has no classification head";
    drop("--pair", question_.pair);
    drop("--prompt-name", question_.prompt_name);
    if (question_.examples.size() > kMostShownExamples)
      fail_usage("a chat model takes up to {} rows of --examples, not {}", kMostShownExamples,
                 question_.examples.size());
  }

  void to_embedding_model() {
    if (question_.wanted != Wanted::label || question_.examples.empty())
      fail_usage("{} has no output head: give --embed for its vectors, or --labels with --examples to classify by them",
                 name_);
    drop_writing();
    if (has_descriptions(question_.labels))
      fail_usage("--labels cannot have descriptions for {}, which learns them from the examples", name_);
    for (const Label& label : question_.labels) {
      if (std::ranges::count(question_.examples, label.name, &Example::reply) == 0)
        fail_usage("--examples has no row for the label {}", label.name);
    }
  }

  void to_head(const PoolingSpec& model) {
    drop_writing();
    reason_ = "which has a head of its own";
    drop("--examples", question_.examples);
    drop("--schema", question_.schema);
    const std::vector<std::string> given = label_names(question_.labels);
    const bool picks_one = model.role == ModelRole::classifier && !model.is_multi_label();
    if (!picks_one || has_descriptions(question_.labels) || !std::ranges::is_permutation(given, model.labels)) {
      if (picks_one) reason_ = fmt::format("whose own labels are {}", fmt::join(model.labels, ", "));
      drop("--labels", question_.labels);
    }
    question_.labels.clear();
    question_.wanted = picks_one ? Wanted::label : model.role == ModelRole::scorer ? Wanted::score : Wanted::object;
    Json schema = {{"type", "object"}, {"required", model.labels}};
    for (const std::string& label : model.labels) {
      if (picks_one) question_.labels.push_back({label});
      if (model.is_multi_label()) schema["properties"][label]["type"] = "number";
    }
    if (model.is_multi_label()) question_.schema = dump_json(schema);
    if (!picks_one) drop("--runner-up", question_.shows_runner_up);
  }

 private:
  template <typename T>
  void drop(const std::string& flag, T& member) {
    bool is_set = false;
    if constexpr (requires { member.empty(); }) {
      is_set = !member.empty();
    } else {
      is_set = static_cast<bool>(member);
    }
    if (is_set && !defaults_.contains(flag)) fail_usage("{} cannot go with {}, {}", flag, name_, reason_);
    member = {};
  }

  void drop_writing() {
    question_.is_pooled = true;
    reason_ = "which reads a text and writes none";
    drop("--system", question_.system);
    drop("--regex", question_.regex);
    drop("--max-tokens", question_.max_tokens);
    drop("--temperature", question_.temperature);
    drop("--top-p", question_.top_p);
    drop("--stop", question_.stop);
    drop("--ignore-eos", question_.ignore_eos);
    drop("--stop-on-repetition", question_.stop_on_repetition);
    drop("--thinking", question_.thinking_tokens);
    drop("--label-search", question_.greedy_labels);
    drop("--calibrate", question_.calibration);
    if (question_.overflow == Overflow::split) drop("--chunk", question_.overflow);
  }

  Question& question_;
  const std::string& name_;
  const std::set<std::string>& defaults_;
  std::string reason_;
};

}  // namespace

void fit_to_model(Question& question, const PoolingSpec& model, const std::string& name,
                  const std::set<std::string>& defaults) {
  if (question.is_pooled || question.wanted == Wanted::vector) return;
  Fitting fitting(question, name, defaults);
  if (model.role == ModelRole::chat) {
    fitting.to_chat_model();
  } else if (model.role == ModelRole::embedder) {
    fitting.to_embedding_model();
  } else {
    fitting.to_head(model);
  }
  if (question.shows_runner_up && question.wanted != Wanted::label) fail_usage("--runner-up needs labels");
}

}  // namespace millrace
