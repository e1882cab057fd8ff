#include "job/survey.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "base/progress.h"
#include "base/thread_pool.h"
#include "engine/engine_view.h"
#include "engine/validation.h"
#include "job/job.h"
#include "scheduler/sequence.h"

namespace millrace {
namespace {

constexpr size_t kLinesListed = 10;
constexpr int kUnlimitedAnswerTokens = 1024;

// Rules of thumb, for want of a tokenizer.
constexpr size_t kBytesPerToken = 4;
constexpr size_t kTemplateTokens = 12;

struct SurveyedRequest {
  std::vector<Token> prompt;
  int choices = 1;
  int output_len = 1;
  bool may_share = true;
  int longest_label = 0;
};

struct SurveyedRow {
  std::vector<SurveyedRequest> requests;
  bool truncated = false;
  std::optional<Error> error;
};

SurveyedRequest survey_request(Request request, const EngineView& engine) {
  const auto* choose = std::get_if<Choose>(&request.task);
  const auto longest_label =
      choose != nullptr ? static_cast<int>(std::ranges::max_element(*choose->labels, {}, std::ranges::size)->size())
                        : 0;
  validate_request(request, engine.info(), static_cast<int>(engine.options().adapters.size()), engine.text() != nullptr,
                   longest_label);
  SurveyedRequest surveyed{.prompt = std::move(request.prompt),
                           .may_share = engine.options().prefix_caching,
                           .longest_label = longest_label};
  if (const auto* generate = std::get_if<Generate>(&request.task)) {
    const int room = engine.info().max_model_len - static_cast<int>(surveyed.prompt.size());
    surveyed.choices = generate->n;
    surveyed.output_len = std::max(generate->max_tokens.value_or(std::min(room, kUnlimitedAnswerTokens)), 1);
    surveyed.may_share = surveyed.may_share && !generate->prompt_logprobs;
  } else if (choose != nullptr) {
    // The search follows about one label to its end.
    size_t tokens = 0;
    for (const std::vector<Token>& label : *choose->labels) tokens += label.size();
    surveyed.output_len = static_cast<int>(std::max<size_t>(tokens / choose->labels->size(), 1));
  } else if (std::get<Embed>(request.task).pooling == Pooling::mean) {
    surveyed.may_share = false;
  }
  return surveyed;
}

class Surveyor {
 public:
  Surveyor(const JobSource& source, const Plan& plan) : source_(source), plan_(plan) {}

  JobSurvey run(const std::function<SurveyedRow(RowNumber)>& look_at) && {
    std::vector<RowNumber> rows(plan_.order.size());
    std::ranges::transform(plan_.order, rows.begin(), &PlannedRow::row);
    ThreadPool pool(row_thread_count());
    Progress progress("Counting tokens", std::ssize(rows), "rows");
    for (size_t done = 0; done < rows.size();) {
      const auto batch =
          first_batch(std::span(rows).subspan(done), [&](RowNumber row) { return source_.input.size(row); });
      std::vector<SurveyedRow> surveyed(batch.size());
      pool.parallel_for(std::ssize(batch), [&](int64_t i, int) {
        try {
          surveyed[i] = look_at(batch[i]);
        } catch (const Error& error) {
          if (error.kind() == ErrorKind::failure) throw;
          surveyed[i].error = error;
        }
      });
      for (SurveyedRow& row : surveyed) add_row(plan_.order[done++], row);
      progress.advance(std::ssize(batch));
    }
    finish();
    return std::move(survey_);
  }

 private:
  void add_row(const PlannedRow& planned, SurveyedRow& row) {
    const std::span<const RowNumber> twins = plan_.twins_of(planned.row);
    const auto add_to = [&](RowTally& tally, std::string_view reason) {
      add_line(tally, source_.input.line(planned.row), reason);
      for (const RowNumber twin : twins) add_line(tally, source_.input.line(twin), reason);
    };
    if (row.error) {
      add_to(row.error->code() == "context_length_exceeded" ? survey_.too_long : survey_.invalid, row.error->what());
      return;
    }
    if (row.truncated) add_to(survey_.truncated, "");
    survey_.order.push_back(planned);
    survey_.duplicate_rows += std::ssize(twins);
    int tokens = 0;
    for (SurveyedRequest& request : row.requests) {
      tokens += static_cast<int>(request.prompt.size());
      add_request(request);
    }
    lengths_.insert(lengths_.end(), 1 + twins.size(), tokens);
  }

  static void add_line(RowTally& tally, int64_t line, std::string_view reason) {
    ++tally.count;
    const auto place = std::ranges::lower_bound(tally.lines, line);
    if (place == tally.lines.begin()) tally.first_reason = reason;
    tally.lines.insert(place, line);
    if (tally.lines.size() > kLinesListed) tally.lines.pop_back();
  }

  // The plan makes neighbours of prompts that start alike, so the previous one is the best match. Only whole pages
  // are shared, and never a prompt's last token.
  void add_request(SurveyedRequest& request) {
    const int64_t length = std::ssize(request.prompt);
    const int64_t alike = std::ranges::mismatch(request.prompt, previous_).in1 - request.prompt.begin();
    const int64_t shared = request.may_share ? std::min(alike, length - 1) / kTokensPerPage * kTokensPerPage : 0;
    previous_ = std::move(request.prompt);
    survey_.shared_tokens += shared;

    JobShape& sums = survey_.shape;
    sums.sequences += request.choices;
    sums.input_len += static_cast<double>(length * request.choices);
    sums.cached_len += static_cast<double>(shared + (length - 1) * (request.choices - 1));
    sums.longest =
        std::max(sums.longest, static_cast<int>(length) + std::max(request.output_len, request.longest_label));
    output_tokens_ += int64_t{request.output_len} * request.choices;
    attended_ += static_cast<double>(length * length - shared * shared);
  }

  void finish() {
    survey_.rows = std::ssize(source_.rows);
    if (lengths_.empty()) return;
    std::ranges::sort(lengths_);
    survey_.prompt_tokens = std::accumulate(lengths_.begin(), lengths_.end(), int64_t{0});
    survey_.median_prompt_tokens = lengths_[lengths_.size() / 2];
    survey_.longest_prompt_tokens = lengths_.back();

    JobShape& shape = survey_.shape;
    const auto count = static_cast<double>(shape.sequences);
    shape.input_len /= count;
    shape.cached_len /= count;
    shape.output_len = static_cast<double>(output_tokens_) / count;
    shape.attention_spread =
        attended_ / count / (shape.input_len * shape.input_len - shape.cached_len * shape.cached_len);
  }

  const JobSource& source_;
  const Plan& plan_;
  JobSurvey survey_;
  std::vector<int> lengths_;
  std::vector<Token> previous_;
  int64_t output_tokens_ = 0;
  double attended_ = 0;
};

}  // namespace

JobSurvey survey_job(JobSource& source, const Plan& plan, const EngineView& engine) {
  source.task->bind(engine, new_job_stamp(engine.options()));
  JobSurvey survey = Surveyor(source, plan).run([&](RowNumber number) {
    PreparedRow prepared = source.task->prepare(number);
    SurveyedRow row{.truncated = prepared.truncated};
    for (Request& request : prepared.call.requests) row.requests.push_back(survey_request(std::move(request), engine));
    return row;
  });
  survey.context = engine.info().max_model_len;
  return survey;
}

JobSurvey survey_job_text(const JobSource& source, const Plan& plan, const JobSpec& spec, int context) {
  const size_t preamble = kTemplateTokens + (spec.table ? spec.table->system.value_or("").size() / kBytesPerToken : 0);
  return Surveyor(source, plan).run([&](RowNumber number) {
    const RowSketch sketch = source.task->sketch(number);
    SurveyedRequest request{.prompt = std::vector<Token>(preamble),
                            .choices = sketch.choices,
                            .output_len = std::max(sketch.max_tokens, 1),
                            .may_share = spec.engine.prefix_caching && spec.pooling != Pooling::mean};
    for (size_t at = 0; at < sketch.text.size(); at += kBytesPerToken) {
      const std::string_view piece = std::string_view(sketch.text).substr(at, kBytesPerToken);
      request.prompt.push_back(static_cast<Token>(std::hash<std::string_view>()(piece)));
    }
    if (spec.table && !spec.table->truncate_column.empty()) {
      const int reserved = sketch.is_limit_usual ? std::min(request.output_len, context / 4) : request.output_len;
      request.prompt.resize(std::min<size_t>(request.prompt.size(), std::max(context - reserved, 1)));
    }
    const int room = context - static_cast<int>(request.prompt.size());
    if (sketch.is_limit_usual) request.output_len = std::clamp(room, 1, request.output_len);
    return SurveyedRow{.requests = {std::move(request)}};
  });
}

}  // namespace millrace
