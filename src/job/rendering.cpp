#include "job/rendering.h"

#include "base/progress.h"

namespace millrace {

Rendering::Rendering(const JobSource& source, const AnswerStore& store, const Lookup& lookup, uint64_t run_start)
    : source_(source), store_(store), lookup_(lookup), run_start_(run_start) {
  for (const ColumnSpec& column : source.spec.columns) {
    counts_.grades.emplace_back(column.name, Grades{});
    counts_.labels.push_back({column.name});
  }
}

Rendering::Traced Rendering::render(RowNumber index) const {
  Traced row{.trail = {.store = &store_, .lookup = lookup_}};
  row.rendered = source_.task->render(source_.rows[index], row.trail);
  return row;
}

void Rendering::emit_ready(const Emit& emit) {
  for (; next_ < source_.rows.size(); ++next_) {
    const Traced row = render(next_);
    if (!row.trail.needs.empty()) return;
    count(next_, row);
    emit(source_.rows[next_], row.rendered);
  }
}

void Rendering::emit_rest(const Emit& emit) {
  Progress progress("Writing", source_.rows.size(), "rows", next_);
  const auto take = [&](RowNumber index, const Traced& row) {
    if (index % 1024 == 0) progress.set_done(index);
    if (!row.trail.needs.empty()) return;
    count(index, row);
    emit(source_.rows[index], row.rendered);
  };
  source_.sweep(source_.rows, next_, source_.rows.size(), [this](RowNumber index) { return render(index); }, take);
  next_ = source_.rows.size();
}

void Rendering::emit_vectors(std::span<const uint64_t> offsets, const ByteSink& sink) const {
  constexpr size_t kVectorsInPiece = 64;
  Progress progress("Packing", std::ssize(offsets), "vectors");
  ThreadPool pool(row_thread_count());
  std::vector<std::string> pieces(size_t{2} * pool.size());
  for (size_t first = 0; first < offsets.size(); first += pieces.size() * kVectorsInPiece) {
    progress.set_done(static_cast<int64_t>(first));
    pool.parallel_for(std::ssize(pieces), [&](int64_t piece, int) {
      pieces[piece].clear();
      const size_t start = first + piece * kVectorsInPiece;
      for (size_t at = start; at < std::min(start + kVectorsInPiece, offsets.size()); ++at) {
        const auto values = std::get<std::vector<float>>(store_.read(offsets[at]).value);
        pieces[piece].append(reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size());
      }
    });
    for (const std::string& piece : pieces) sink(piece);
  }
}

void Rendering::count(RowNumber index, const Traced& row) {
  bool has_new = false;
  bool has_own = false;
  for (const Trail::Use& use : row.trail.uses) {
    const bool is_first_use = used_.insert(use.offset);
    if (use.is_success) successes_.insert(use.offset);
    if (!use.is_shown) continue;
    counts_.reused_answers += use.offset < run_start_ ? 1 : 0;
    has_new |= use.offset >= run_start_;
    has_own |= use.offset >= run_start_ && is_first_use;
  }
  ++counts_.finished_rows;
  counts_.resumed_rows += !has_new && run_start_ > 0 ? 1 : 0;
  counts_.duplicate_rows += has_new && !has_own ? 1 : 0;
  if (row.trail.error && counts_.failed_rows++ == 0) counts_.first_failure = source_.input.place(source_.rows[index]);
  const RenderedRow& rendered = row.rendered;
  counts_.length_rows += rendered.hit_limit ? 1 : 0;
  counts_.field_cut_rows += rendered.has_cut_string ? 1 : 0;
  counts_.repetition_rows += rendered.repeated_itself ? 1 : 0;
  counts_.truncated_rows += rendered.truncated ? 1 : 0;
  counts_.escaped_cells += rendered.escaped_cells;
  for (const RenderedRow::Pick& pick : rendered.picks) {
    LabelTally& tally = counts_.labels[pick.column];
    ++tally.rows;
    ++tally.rows_by_label[pick.label];
    tally.proxy_rows += pick.is_proxys ? 1 : 0;
    tally.scored_rows += pick.labels_probability ? 1 : 0;
    tally.labels_probability += pick.labels_probability.value_or(0);
  }
  for (size_t column = 0; column < rendered.grades.size(); ++column)
    counts_.grades[column].second += rendered.grades[column];
}

}  // namespace millrace
