#include "table/input.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "base/error.h"
#include "base/names.h"
#include "base/utf8.h"
#include "table/column_names.h"

namespace millrace {
namespace {

enum class FileKind { delimited, json, workbook, parquet };

// Each file stays open, and its scratch copy too.
void allow_open_files() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Leaves a file of text as UTF-8.
FileKind prepare_file(UserFile& file, const std::filesystem::path& path, const InputOptions& options) {
  const std::u32string extension = inner_extension(path);
  const std::string signature = file.file.read(0, 5);
  if (signature == "PAR1\x15") return FileKind::parquet;
  if (signature.starts_with("PK\x03\x04")) return FileKind::workbook;
  file = as_utf8(std::move(file), options.encoding, options.scratch_folder);
  if (extension == U".parquet") fail("{} is not a Parquet file, despite its name", file.name);
  if (extension == U".xlsx") fail("{} is not an Excel workbook, despite its name", file.name);
  if (extension == U".csv" || extension == U".tsv") return FileKind::delimited;
  const bool is_json = extension == U".jsonl" || extension == U".ndjson" || extension == U".json" ||
                       !options.is_table ||
                       (!options.delimiter && looks_like_json(file.file.read(file.start, size_t{1} << 16)));
  return is_json ? FileKind::json : FileKind::delimited;
}

void refuse_idle_options(const std::vector<FileKind>& kinds, const InputOptions& options) {
  const auto has = [&](FileKind kind) { return std::ranges::count(kinds, kind) > 0; };
  if (options.delimiter && !has(FileKind::delimited))
    fail_usage("--delimiter is for CSV and TSV, and no input is either");
  if (options.trust_quotes && !has(FileKind::delimited))
    fail_usage("--trust-quotes is for CSV and TSV, and no input is either");
  if (options.sheet && !has(FileKind::workbook)) fail_usage("--sheet is for Excel workbooks, and no input is one");
  if (options.no_header && !has(FileKind::delimited) && !has(FileKind::workbook)) {
    fail_usage("--no-header is for CSV, TSV and Excel, and no input is one of those");
  }
  if (!options.encoding.empty() && !has(FileKind::delimited) && !has(FileKind::json) && !options.documents) {
    fail_usage("--encoding cannot go with Parquet or Excel, which say their own");
  }
}

std::vector<RowSourcePtr> open_sources(const std::vector<InputFile>& files, const InputOptions& options) {
  if (files.size() > 100) allow_open_files();
  std::vector<RowSourcePtr> sources;
  std::vector<FileKind> kinds;
  std::vector<UserFile> parquet_files;
  for (const InputFile& input : files) {
    UserFile file = open_user_file(input.path, options.scratch_folder);
    const FileKind kind = kinds.emplace_back(prepare_file(file, input.path, options));
    if (!options.is_table && (kind == FileKind::delimited || kind == FileKind::workbook)) {
      fail_usage("{} is a table: give --prompt to say what to ask about each row", file.name);
    }
    RowSourcePtr& source = sources.emplace_back();
    if (kind == FileKind::parquet) {
      parquet_files.push_back(std::move(file));
    } else if (kind == FileKind::workbook) {
      source = read_workbook(file, options);
    } else if (kind == FileKind::json) {
      source = read_json(std::move(file), input.path, options);
    } else {
      source =
          read_delimited(std::move(file), input.path, inner_extension(input.path) == U".tsv" ? '\t' : ',', options);
    }
  }
  refuse_idle_options(kinds, options);
  auto gap = sources.begin();
  for (RowSourcePtr& source : read_parquet(std::move(parquet_files), options)) {
    *(gap = std::find(gap, sources.end(), nullptr)) = std::move(source);
  }
  return sources;
}

}  // namespace

Input::Input(const InputOptions& options) : has_documents_(options.documents) {
  const std::vector<InputFile> files = list_input_files(options);
  for (const InputFile& file : files) paths_.push_back(file.path);
  if (options.documents) {
    refuse_idle_options({}, options);
    if (!options.source_column.empty())
      fail_usage("--source-column cannot go with --documents, whose rows have `path`");
    add_part(read_documents(paths_, options), {}, options);
  } else {
    for (size_t i = 0; RowSourcePtr & source : open_sources(files, options))
      add_part(std::move(source), files[i++], options);
  }
  if (!options.source_column.empty()) {
    if (std::ranges::count(facts_.columns, options.source_column) > 0) {
      fail_usage("--source-column {} names a column that the input has already", options.source_column);
    }
    for (Part& part : parts_)
      part.constants.push_back({facts_.columns.size(), replace_invalid_utf8(part.source->facts().name)});
    facts_.columns.push_back(options.source_column);
  }
  facts_.arrow_types.resize(facts_.columns.size());

  Digester digester;
  for (const Part& part : parts_) digester.add_part(part.source->facts().digest.hex());
  const SourceFacts& first = parts_.front().source->facts();
  facts_.digest = parts_.size() == 1 ? first.digest : digester.digest();
  facts_.name = parts_.size() == 1 ? first.name : fmt::format("{} and {} more", first.name, parts_.size() - 1);
}

size_t Input::claim_column(const std::string& name, const std::vector<size_t>& taken) {
  if (parts_.size() > 1) {
    for (const size_t column : matching_columns(facts_.columns, name)) {
      if (std::ranges::count(taken, column) == 0) return column;
    }
  }
  if (facts_.columns.size() == kMaxColumns + 1) fail("the inputs have more than {} columns", kMaxColumns);
  facts_.columns.push_back(name);
  return facts_.columns.size() - 1;
}

void Input::add_part(RowSourcePtr source, const InputFile& file, const InputOptions& options) {
  const SourceFacts& own = source->facts();
  if (own.rows > INT_MAX - facts_.rows) fail("the inputs have more than {} rows: split the job", INT_MAX);
  Part& part = parts_.emplace_back(Part{.source = std::move(source), .first_row = facts_.rows});
  facts_.rows += own.rows;
  facts_.blank_rows += own.blank_rows;
  facts_.short_rows += own.short_rows;
  for (const std::string& name : own.columns) part.columns.push_back(claim_column(name, part.columns));
  for (const auto& [name, value] : file.partition) {
    if (!options.is_table || std::ranges::count(own.columns, name) > 0) continue;
    part.constants.push_back({claim_column(replace_invalid_utf8(name), part.columns), replace_invalid_utf8(value)});
  }

  std::vector<std::string> types(facts_.columns.size());
  for (size_t i = 0; i < own.arrow_types.size(); ++i) {
    const size_t column = part.columns[i];
    const bool agrees = column < facts_.arrow_types.size() && facts_.arrow_types[column] == own.arrow_types[i] &&
                        facts_.columns[column] == own.columns[i];
    if (parts_.size() == 1 || agrees) types[column] = own.arrow_types[i];
  }
  facts_.arrow_types = std::move(types);
}

const Input::Part& Input::part_of(RowNumber row) const {
  return *(std::ranges::upper_bound(parts_, row, {}, &Part::first_row) - 1);
}

int64_t Input::line(RowNumber row) const { return part_of(row).source->line(row - part_of(row).first_row); }

std::string Input::place(RowNumber row) const {
  if (has_documents_) return replace_invalid_utf8(paths_[row].string());
  return fmt::format("line {}{}", line(row), parts_.size() > 1 ? " of " + part_of(row).source->facts().name : "");
}

size_t Input::size(RowNumber row) const { return part_of(row).source->size(row - part_of(row).first_row); }

std::string Input::read_text(RowNumber row) const {
  return part_of(row).source->read_text(row - part_of(row).first_row);
}

TableRow Input::read_row(RowNumber row) const {
  const Part& part = part_of(row);
  TableRow result = part.source->read_row(row - part.first_row);
  for (Cell& cell : result.cells) cell.column = part.columns[cell.column];
  result.cells.insert(result.cells.end(), part.constants.begin(), part.constants.end());
  return result;
}

std::optional<Digest> Input::digest_in_format_1(RowNumber rows) const {
  const RowSource& first = *parts_.front().source;
  return rows <= first.facts().rows ? std::optional(first.digest_in_format_1(rows)) : std::nullopt;
}

void Input::check_for_growth() const {
  for (const Part& part : parts_) part.source->check_for_growth();
}

std::vector<const File*> Input::parquet_files() const {
  std::vector<const File*> files;
  for (const Part& part : parts_) {
    if (files.emplace_back(part.source->parquet()) == nullptr) return {};
  }
  return files;
}

}  // namespace millrace
