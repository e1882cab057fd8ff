// What a question means depends on its model: a classifier brings its own labels, and a reranker gives a score.
#pragma once

#include <set>
#include <string>

#include "ask/question.h"

namespace millrace {

// Throws a usage error for a setting that the model has no use for, unless its flag is among `defaults`: then it is
// dropped. A question that fits is left as it is.
void fit_to_model(Question& question, const PoolingSpec& model, const std::string& name,
                  const std::set<std::string>& defaults = {});

}  // namespace millrace
