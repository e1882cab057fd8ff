#include "job/census.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "base/progress.h"
#include "job/identity.h"

namespace millrace {
namespace {

Trail trail_of(const JobSource& source, RowNumber row, const AnswerStore& store, const Lookup& lookup) {
  Trail trail{.store = &store, .lookup = lookup};
  source.task->trace(row, trail);
  for (Need& need : trail.needs) need.inquiry = {};
  return trail;
}

[[noreturn]] void refuse_loss(const JobSource& source, const OutputRecord& guarded, int64_t lost) {
  constexpr std::string_view kHarmless[] = {"--deterministic", "new columns"};
  std::vector<std::string> changes =
      identity_changes(parse_json(guarded.identity, "the journal"), source.identity(), kHarmless);
  std::ranges::replace(changes, std::string("the input"),
                       std::string("the input, of which rows were removed or edited"));
  if (changes.empty()) changes.emplace_back("which rows get which questions");
  fail(
      "{} of the answers in {} would be dropped or changed. What changed: {}. Restore that, choose another output, or "
      "give --overwrite, which deletes no answer from the journal.",
      format_count(lost), source.spec.output.string(), fmt::join(changes, "; "));
}

}  // namespace

Census take_census(const JobSource& source, const AnswerStore& store, const Lookup& lookup,
                   const OutputRecord* guarded) {
  Census census{std::vector<bool>(source.rows.size(), true)};
  if (!store.has_answers_after(0)) return census;
  const JobSpec& spec = source.spec;
  // The job is followed through the answers that there were when the output was written.
  const Lookup then =
      guarded != nullptr ? Lookup{.floor = guarded->floor, .ceiling = guarded->offset, .takes_stale = spec.retry_failed}
                         : lookup;
  const bool is_alike = guarded == nullptr || (!spec.retry_failed && lookup.verdicts_floor == 0 &&
                                               lookup.floor == then.floor && !store.has_answers_after(then.ceiling));
  AnswerSet reached;
  const auto mark = [&](RowNumber, const Trail& trail) {
    for (const Trail::Use& use : trail.uses) reached.insert(use.offset);
  };
  const auto sweep = [&](const SelectedRows& rows, const Lookup& view, const auto& take) {
    Progress progress("Checking", rows.size(), "rows");
    source.sweep(
        rows, 0, rows.size(), [&](RowNumber index) { return trail_of(source, rows[index], store, view); },
        [&](RowNumber index, const Trail& trail) {
          take(index, trail);
          if (index % 1024 == 0) progress.set_done(index);
        });
  };
  sweep(source.rows, lookup, [&](RowNumber index, const Trail& trail) {
    if (is_alike) mark(index, trail);
    if (!trail.needs.empty()) return;
    census.is_pending[index] = false;
    ++census.finished_rows;
    census.failed_rows += trail.error ? 1 : 0;
  });
  if (guarded == nullptr) return census;
  if (!is_alike) sweep(source.rows, then, mark);

  // A row that has moved to another shard is not lost.
  const bool is_same_shard =
      parse_json(guarded->identity, "the journal").value("--shard", Json()) == source.identity()["--shard"];
  if (spec.selection.shard.count > 1 && is_same_shard && store.count_missing(guarded->held, reached) > 0) {
    sweep(SelectedRows(source.input.rows(), {spec.selection.limit, spec.selection.sample}, spec.model.engine.seed),
          then, mark);
  }
  if (const int64_t lost = store.count_missing(guarded->held, reached); lost > 0) refuse_loss(source, *guarded, lost);
  return census;
}

void borrow_from_shards(const JobSource& source, AnswerStore& store, const std::filesystem::path& journal,
                        const Lookup& lookup) {
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::absolute(journal).parent_path())) {
    if (entry.path().extension() != ".journal" || !entry.is_regular_file() || is_same_file(entry.path(), journal))
      continue;
    std::optional<Journal> other;
    try {
      other.emplace(entry.path(), Journal::Access::peek);
    } catch (const Error&) {
      continue;  // Another user's.
    }
    if (other->format() != kJournalFormat) continue;
    const AnswerStore lender(*other);
    const std::optional<JobRecord>& job = lender.history().job;
    if (!job || parse_json(job->identity, "a journal").value("--shard", Json("0/1")) == "0/1") continue;
    const Lookup theirs{.floor = lender.history().floor, .errors_floor = UINT64_MAX};
    Progress progress("Looking through " + entry.path().filename().string(), source.rows.size(), "rows");
    for (RowNumber index = 0; index < source.rows.size(); ++index, progress.advance()) {
      for (bool has_gained = true; std::exchange(has_gained, false);) {
        for (const Need& need : trail_of(source, source.rows[index], store, lookup).needs) {
          const std::optional<StoredAnswer> found = lender.find(need.key, theirs);
          if (found) store.add(need.key, found->answer);
          has_gained |= found.has_value();
        }
      }
    }
  }
}

}  // namespace millrace
