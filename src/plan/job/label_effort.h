// How much of the tree of its labels a search computes.
#pragma once

#include "ask/question.h"
#include "plan/estimate.h"
#include "text/text_model.h"

namespace millrace {

struct LabelEffort {
  Estimate tokens;    // As a job's summary counts them: one for the prompt, and each that follows it.
  double rounds = 1;  // The steps that they take.
};

// Without `text`, a label's tokens are guessed from its words. Random weights prefer no label, so with `is_aimless`
// an exact search is expected to skip only what is longer than the shortest label.
LabelEffort label_effort(const Question& question, const TextModel* text, bool is_aimless);

}  // namespace millrace
