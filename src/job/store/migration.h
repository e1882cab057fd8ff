// Journals of format 1 kept a result for each row's number. With the same input, that is an answer to a question.
#pragma once

#include "job/source.h"
#include "job/store/journal.h"

namespace millrace {

// Leaves a journal of format 1 in this release's format, with all its answers. Throws if they cannot be shown to be
// this job's, or under --overwrite keeps the file aside.
void migrate_journal(Journal& journal, const JobSource& source);

}  // namespace millrace
