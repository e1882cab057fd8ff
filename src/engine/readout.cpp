#include "engine/readout.h"

#include <algorithm>
#include <limits>

#include "model/model.h"

namespace millrace {
namespace {

constexpr int kNoRow = std::numeric_limits<int>::max();
constexpr size_t kMinSumRows = 16;

template <typename Row>
int first_row(std::span<Row> rows) {
  return rows.empty() ? kNoRow : rows.front().row;
}

// Splits off the rows in [first, first + limit), and makes them count from `first`.
template <typename Row>
std::span<Row> take_rows(std::span<Row>& rows, int first, int limit) {
  size_t count = 0;
  while (count < rows.size() && rows[count].row < first + limit) rows[count++].row -= first;
  const std::span<Row> taken = rows.first(count);
  rows = rows.subspan(count);
  return taken;
}

size_t sum_bytes(const ModelSpec& spec) { return spec.hidden_size * sizeof(double); }

}  // namespace

void Readout::Mirror::reserve(Backend& backend, size_t wanted) {
  if (wanted <= bytes) return;
  bytes = std::max(wanted, 2 * bytes);
  device = backend.allocate(bytes);
  host = backend.allocate_host(bytes);
}

void Readout::Mirror::download(Backend& backend, size_t wanted) const {
  if (wanted > 0) backend.download(device.get(), {host.get(), wanted});
}

Readout::Sizes Readout::sizes(const ModelSpec& spec, const BatchLimits& limits, int logit_rows) {
  return {.scratch = std::max(sizeof(float) * logit_rows * spec.vocab_size,
                              (spec.has_head ? kMinSumRows : limits.sequences) * sum_bytes(spec)),
          .tokens = limits.sequences * sizeof(Token),
          .scores = sizeof(TokenLogprob) * limits.tokens * (1 + kMaxTopLogprobs)};
}

Readout::Readout(Backend& backend, Model& model, const BatchLimits& limits, int logit_rows)
    : backend_(backend),
      model_(model),
      logit_rows_(logit_rows),
      scratch_bytes_(sizes(model.spec(), limits, logit_rows).scratch),
      scratch_(backend.allocate(scratch_bytes_)) {
  const Sizes wanted = sizes(model.spec(), limits, logit_rows);
  tokens_.reserve(backend, wanted.tokens);
  scores_.reserve(backend, wanted.scores);
}

int Readout::sample(const SampleRow& row) {
  sample_rows_.push_back(row);
  return static_cast<int>(sample_rows_.size()) - 1;
}

int Readout::score(int row, std::span<const Token> targets, int top) {
  score_rows_.push_back({.row = row, .targets = {}, .top = top});
  targets_.insert(targets_.end(), targets.begin(), targets.end());
  target_counts_.push_back(static_cast<int>(targets.size()));
  const int index = score_count_;
  score_count_ += target_counts_.back() + top;
  return index;
}

int Readout::sum(RowRange rows) {
  ranges_.push_back(rows);
  return static_cast<int>(ranges_.size()) - 1;
}

void Readout::enqueue(Tensor hidden) {
  const Token* targets = targets_.data();
  for (size_t i = 0; i < score_rows_.size(); ++i) {
    score_rows_[i].targets = {targets, static_cast<size_t>(target_counts_[i])};
    targets += target_counts_[i];
  }
  scores_.reserve(backend_, score_count_ * sizeof(TokenLogprob));
  enqueue_logit_ops(hidden);
  tokens_.download(backend_, sample_rows_.size() * sizeof(Token));
  scores_.download(backend_, score_count_ * sizeof(TokenLogprob));
  enqueue_sums(hidden);

  sample_rows_.clear();
  score_rows_.clear();
  targets_.clear();
  target_counts_.clear();
  score_count_ = 0;
  ranges_.clear();
}

void Readout::enqueue_logit_ops(Tensor hidden) {
  const ModelSpec& spec = model_.spec();
  std::span<SampleRow> samples_left = sample_rows_;
  std::span<LogprobRow> scores_left = score_rows_;
  auto* tokens = tokens_.on_device<Token>();
  auto* scores = scores_.on_device<TokenLogprob>();
  while (!samples_left.empty() || !scores_left.empty()) {
    const int first = std::min(first_row(samples_left), first_row(scores_left));
    const std::span<SampleRow> sample_rows = take_rows(samples_left, first, logit_rows_);
    const std::span<LogprobRow> score_rows = take_rows(scores_left, first, logit_rows_);
    const int rows =
        1 + std::max(sample_rows.empty() ? 0 : sample_rows.back().row, score_rows.empty() ? 0 : score_rows.back().row);

    const Tensor logits{scratch_.get(), DType::f32, rows, spec.vocab_size};
    model_.logits(hidden.slice(first, rows), logits);
    if (!sample_rows.empty()) backend_.sample(logits, spec.logit_soft_cap, sample_rows, tokens);
    if (!score_rows.empty()) {
      backend_.log_probabilities(logits, spec.logit_soft_cap, score_rows, device_tokens(), scores);
    }
    tokens += sample_rows.size();
    for (const LogprobRow& row : score_rows) scores += row.targets.size() + row.top;
  }
}

void Readout::enqueue_sums(Tensor hidden) {
  const size_t row_bytes = sum_bytes(model_.spec());
  if (ranges_.size() * row_bytes > host_sums_bytes_) {
    host_sums_bytes_ = 2 * ranges_.size() * row_bytes;
    host_sums_ = backend_.allocate_host(host_sums_bytes_);
  }
  const size_t most = scratch_bytes_ / row_bytes;
  for (size_t first = 0; first < ranges_.size(); first += most) {
    const size_t count = std::min(most, ranges_.size() - first);
    backend_.sum_rows(hidden, std::span(ranges_).subspan(first, count), reinterpret_cast<double*>(scratch_.get()));
    backend_.download(scratch_.get(), {host_sums_.get() + first * row_bytes, count * row_bytes});
  }
}

std::span<const TokenLogprob> Readout::scores(int index, int count) const {
  return {scores_.on_host<TokenLogprob>() + index, static_cast<size_t>(count)};
}

std::span<const double> Readout::sums(int index) const {
  const auto cols = static_cast<size_t>(model_.spec().hidden_size);
  return {reinterpret_cast<const double*>(host_sums_.get()) + index * cols, cols};
}

}  // namespace millrace
