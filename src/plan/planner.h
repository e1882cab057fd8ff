// Weighs every combination of model, card and format against a job.
#pragma once

#include "plan/question.h"

namespace millrace {

PlanAnswer answer_question(const PlanQuestion& question, const Catalogue& catalogue);

}  // namespace millrace
