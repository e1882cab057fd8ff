// Turns the rows that the stored answers complete into the bytes of an output, in input order, and counts them.
#pragma once

#include <functional>
#include <span>

#include "job/source.h"
#include "job/summary.h"

namespace millrace {

class Rendering {
 public:
  // Answers at or past `run_start` are this run's.
  Rendering(const JobSource& source, const AnswerStore& store, const Lookup& lookup, uint64_t run_start);

  using Emit = std::function<void(RowNumber row, const RenderedRow& rendered)>;

  // Both go on from where the last call ended. The first stops at a row that is unfinished; the second passes over it.
  void emit_ready(const Emit& emit);
  void emit_rest(const Emit& emit);

  // The FP32 values of those that RenderedRow::vectors names, one after another.
  void emit_vectors(std::span<const uint64_t> offsets, const ByteSink& sink) const;

  const RowCounts& counts() const { return counts_; }
  const AnswerSet& used() const { return used_; }
  const AnswerSet& successes() const { return successes_; }  // Among those.

 private:
  struct Traced {
    Trail trail;
    RenderedRow rendered;
  };

  Traced render(RowNumber index) const;
  void count(RowNumber index, const Traced& row);

  const JobSource& source_;
  const AnswerStore& store_;
  Lookup lookup_;
  uint64_t run_start_;
  RowNumber next_ = 0;
  RowCounts counts_;
  AnswerSet used_;
  AnswerSet successes_;
};

}  // namespace millrace
