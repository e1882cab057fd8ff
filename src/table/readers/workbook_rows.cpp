// A sheet as rows. It is copied to a scratch file of JSON Lines, in which a row's line is its number in the sheet.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/names.h"
#include "table/readers/header.h"
#include "table/readers/workbook.h"

namespace millrace {
namespace {

class SheetCopier {
 public:
  SheetCopier(std::string name, const InputOptions& options)
      : options_(options), copy_{File::scratch(options.scratch_folder), std::move(name)} {}

  void add(int64_t number, std::vector<std::string> values) {
    const auto is_blank = [](const std::string& value) {
      return value.empty() || (value[0] == '"' && value.find_first_not_of("\" ") == value.npos);
    };
    if (std::ranges::all_of(values, is_blank)) return;
    if (has_header_) return write(number, values);
    first_rows_.emplace_back(number, std::move(values));
    if (first_rows_.size() == kSampledRecords) take_header();
  }

  RowSourcePtr finish() && {
    if (!has_header_) take_header();
    if (uncomputed_ > 0) {
      log_warning(
          "{} formulas of {} have no stored value, and read as missing. A spreadsheet program stores them when it "
          "saves.",
          uncomputed_, copy_.name);
    }
    copy_.file.append(buffer_);
    return read_json(std::move(copy_), {}, options_, std::move(names_));
  }

 private:
  void take_header() {
    if (first_rows_.empty()) fail("the sheet of {} is empty", copy_.name);
    has_header_ = true;
    size_t width = 0;
    first_column_ = SIZE_MAX;
    for (const auto& [number, values] : first_rows_) {
      width = std::max(width, values.size());
      first_column_ =
          std::min<size_t>(first_column_, std::ranges::find_if_not(values, &std::string::empty) - values.begin());
    }
    size_t body = 0;
    if (options_.no_header) {
      first_column_ = 0;
      for (std::string& name : numbered_columns(width)) add_name(std::move(name));
    } else {
      std::vector<SampledRecord> records;
      for (int64_t previous = 0; const auto& [number, values] : first_rows_) {
        SampledRecord& record =
            records.emplace_back(SampledRecord{.follows_blank = number > std::exchange(previous, number) + 1});
        record.cells.resize(width - first_column_);
        std::transform(values.begin() + static_cast<int>(first_column_), values.end(), record.cells.begin(),
                       json_value_text);
      }
      const size_t index = find_header(records, options_.wanted_columns).index();
      if (index > 0)
        log_info("The header of {} is in row {}; the text above it is left out.", copy_.name, first_rows_[index].first);
      for (std::string& name : records[index].cells) add_name(std::move(name));
      body = index + 1;
    }
    for (const auto& [number, values] : std::span(first_rows_).subspan(body)) write(number, values);
    first_rows_.clear();
  }

  // A blank or repeated name gets the column's number.
  void add_name(std::string name) {
    if (trim_spaces(name).empty()) name = std::to_string(first_column_ + names_.size() + 1);
    while (!taken_.insert(name).second) name += fmt::format("_{}", first_column_ + names_.size() + 1);
    keys_.push_back(json_string(name) + ":");
    names_.push_back(std::move(name));
  }

  void write(int64_t number, const std::vector<std::string>& values) {
    while (first_column_ + names_.size() < values.size()) add_name("");
    buffer_.append(number - std::exchange(line_, number), '\n');
    std::string members;
    for (size_t column = 0; column < first_column_ + names_.size(); ++column) {
      const std::string_view value = column < values.size() ? std::string_view(values[column]) : "";
      if (value == kUncomputedFormula) {
        ++uncomputed_;
      } else if (column >= first_column_) {
        ((members += ',') += keys_[column - first_column_]) += value.empty() ? "null" : value;
      } else if (!value.empty()) {
        members += fmt::format(R"(,"{}":{})", column + 1, value);
      }
    }
    ((buffer_ += '{') += std::string_view(members).substr(members.empty() ? 0 : 1)) += '}';
    if (buffer_.size() > size_t{1} << 20) copy_.file.append(std::exchange(buffer_, {}));
    copied_bytes_ += members.size();
    if (copied_bytes_ > 4 * kMaxWorkbookPartBytes)
      fail("the cells of {} come to more than the limit of 8 GiB", copy_.name);
  }

  const InputOptions& options_;
  UserFile copy_;
  std::string buffer_;
  uint64_t copied_bytes_ = 0;
  int64_t line_ = 1;
  int64_t uncomputed_ = 0;
  std::vector<std::pair<int64_t, std::vector<std::string>>> first_rows_;
  bool has_header_ = false;
  size_t first_column_ = 0;  // Blank columns to the left of the table are left out.
  std::vector<std::string> names_;
  std::vector<std::string> keys_;
  std::set<std::string> taken_;
};

}  // namespace

RowSourcePtr read_workbook(const UserFile& workbook, const InputOptions& options) {
  SheetCopier copier(workbook.name, options);
  read_sheet(workbook, options,
             [&](int64_t number, std::vector<std::string> values) { copier.add(number, std::move(values)); });
  return std::move(copier).finish();
}

}  // namespace millrace
