#include "table/input.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "table/column_names.h"
#include "table/delimited.h"
#include "table/json_text.h"
#include "table/parquet.h"

namespace millrace {
namespace {

// The extension under any .gz or .zst, in lower case.
std::u32string inner_extension(const std::filesystem::path& path) {
  const std::u32string outer = fold_name(path.extension().string());
  return outer == U".gz" || outer == U".zst" ? fold_name(path.stem().extension().string()) : outer;
}

bool looks_like_json(std::string_view text) {
  const size_t first = skip_json_space(text, 0);
  if (text.substr(first).starts_with('{')) return true;
  const std::string_view second = text.substr(skip_json_space(text, first + 1), 1);
  return text.substr(first).starts_with('[') && (second == "{" || second == "]");
}

// As pandas writes a table by default: each member is a whole column.
bool holds_columns(std::string_view text) {
  if (text.size() > kMaxRowBytes) return false;
  const JsonMembers object = split_json_object(text);
  const auto is_column = [](const JsonMember& member) { return member.value.find_first_of("[{") == 0; };
  return object.is_whole && !object.members.empty() && std::ranges::all_of(object.members, is_column);
}

// Files that end their lines with CR alone have no LF near their start.
char line_end_of(std::string_view text) {
  const std::string_view head = text.substr(0, kMaxRowBytes);
  return head.find('\n') == std::string_view::npos && head.find('\r') != std::string_view::npos ? '\r' : '\n';
}

}  // namespace

// One pass over the mapped file, which finds the rows.
class Input::Scanner {
 public:
  explicit Scanner(Input& input) : input_(input), mapped_bytes_(input.opened_bytes_) {
    if (mapped_bytes_ == 0) return;
    mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ, MAP_PRIVATE, input.text_.file.descriptor(), 0);
    if (mapping_ == MAP_FAILED) input.text_.file.fail_to("map");
    text_ = std::string_view(static_cast<const char*>(mapping_), mapped_bytes_).substr(input.text_.start);
    line_end_ = line_end_of(text_);
  }

  ~Scanner() {
    if (mapped_bytes_ > 0) munmap(mapping_, mapped_bytes_);
  }

  Digest scan(const std::u32string& extension, const InputOptions& options) {
    const bool named_delimited = extension == U".csv" || extension == U".tsv";
    const bool named_json = extension == U".jsonl" || extension == U".ndjson" || extension == U".json";
    if (!options.is_table && named_delimited) {
      fail_usage("{} is a table: give --prompt to say what to ask about each row", input_.name());
    }
    gathers_keys_ = options.is_table;
    if (!options.is_table || named_json || (!named_delimited && !options.delimiter && looks_like_json(text_))) {
      scan_json();
    } else {
      scan_delimited({extension == U".tsv" ? '\t' : ',', options.delimiter, options.wanted_columns});
    }
    return digester_.digest();
  }

 private:
  void scan_delimited(const DelimitedHints& hints) {
    DelimitedLayout layout = find_delimited_layout(text_, hints);
    if (layout.columns.empty()) fail("{} is empty: it has not even a header", input_.name());
    if (layout.columns.size() > kMaxColumns) fail("{} has more than {} columns", input_.name(), kMaxColumns);
    if (layout.has_title) {
      log_info("The header of {} is on line {}; the text above it is left out.", input_.name(),
               line_at(layout.header_offset));
    }
    input_.delimiter_ = layout.delimiter;
    input_.usual_width_ = layout.usual_width;
    input_.columns_ = std::move(layout.columns);
    input_.pads_delimiters_ = std::all_of(input_.columns_.begin() + 1, input_.columns_.end(), [](const auto& name) {
      return name.starts_with(' ') && !name.ends_with(' ');
    });
    for (const std::string& column : input_.columns_) digester_.add_part(column);

    int64_t first_doubtful_line = 0;
    std::string_view doubt;
    for (size_t at = layout.body_offset; at < text_.size();) {
      DelimitedRecord record = read_delimited_record(text_.substr(at), layout.delimiter);
      const size_t own_line = unquoted_tsv_line(text_.substr(at, record.size));
      if (own_line > 0) record = read_delimited_record(text_.substr(at, own_line), layout.delimiter);
      // In TSV a quote is often just text.
      const auto may_be_quoting = [&] {
        return layout.delimiter != '\t' || text_.substr(at, record.size).find("\\\"") != std::string_view::npos;
      };
      if (first_doubtful_line == 0 && (own_line > 0 || (record.has_stray_quote && may_be_quoting()))) {
        first_doubtful_line = line_at(at);
        doubt = own_line > 0 ? "its lines look like rows of their own, which JSON Lines would settle"
                             : R"(a quote within quotes must be written "", and not \" or ")";
      }
      if (!record.is_blank) {
        add_row(at, record.size);
        input_.has_blanks_in_last_column_ |= record.ends_blank && record.width == input_.columns_.size();
      }
      at += record.full_size;
    }
    if (first_doubtful_line == 0) return;
    log_warning(
        "some cells of {} start with a quote and are not read as quoted, first at line {}: {}. Such a cell keeps its "
        "quotes and ends at the next delimiter or line break.",
        input_.name(), first_doubtful_line, doubt);
  }

  // Many programs write TSV without quoting, where two stray quotes would weld rows together. If the record's first
  // and last lines are each as wide as the header, returns the size of the first.
  size_t unquoted_tsv_line(std::string_view record) const {
    const size_t first_end = input_.delimiter_ == '\t' ? record.find(line_end_) : std::string_view::npos;
    if (first_end == std::string_view::npos) return 0;
    const auto is_row = [&](std::string_view line) {
      return std::ranges::count(line, '\t') + 1 == std::ssize(input_.columns_);
    };
    return is_row(record.substr(0, first_end)) && is_row(record.substr(record.rfind(line_end_))) ? first_end + 1 : 0;
  }

  void scan_json() {
    const size_t first = skip_json_space(text_, 0);
    const std::string_view first_line = trim_spaces(text_.substr(first, text_.find(line_end_, first) - first));
    const size_t second = skip_json_space(text_, first + 1);
    if (first_line.starts_with('[') && looks_like_json(text_)) {
      scan_json_array(first);
    } else if (first_line == "{" && text_.substr(second).starts_with('"')) {
      for (size_t at = first; at < text_.size();) at = add_json_value(at);  // Indented, as jq writes.
    } else {
      scan_json_lines();
    }
    if (gathers_keys_ && input_.rows() == 1 && holds_columns(text_.substr(first))) {
      log_warning("{} is one JSON object, and so one row. If it holds columns, save it with orient=\"records\".",
                  input_.name());
    }
  }

  void scan_json_lines() {
    for (size_t at = 0; at < text_.size();) {
      const size_t end = std::min(text_.size(), text_.find(line_end_, at));
      if (text_.substr(at).starts_with("\xEF\xBB\xBF")) at += 3;  // Left by joining files.
      const std::string_view line = trim_spaces(text_.substr(at, end - at));
      if (!line.empty()) add_row(line.data() - text_.data(), line.size());
      at = end + 1;
    }
  }

  void scan_json_array(size_t open) {
    size_t at = skip_json_space(text_, open + 1);
    while (!text_.substr(at).starts_with(']')) {
      at = add_json_value(at);
      if (text_.substr(at).starts_with(',')) {
        at = skip_json_space(text_, at + 1);
      } else if (!text_.substr(at).starts_with(']')) {
        fail("{} is a JSON array that is broken or cut short at line {}", input_.name(), line_at(at));
      }
    }
    if (const size_t rest = skip_json_space(text_, at + 1); rest < text_.size()) {
      fail("{} goes on at line {}, after the end of its JSON array", input_.name(), line_at(rest));
    }
  }

  // Returns where the next thing after it starts.
  size_t add_json_value(size_t at) {
    const size_t end = skip_json_value(text_, at);
    if (end == std::string_view::npos)
      fail("{} is broken or cut short in the row at line {}", input_.name(), line_at(at));
    add_row(at, end - at);
    return skip_json_space(text_, end);
  }

  void add_row(size_t at, size_t size) {
    if (input_.places_.size() == INT_MAX) fail("{} has more than {} rows: split it", input_.name(), INT_MAX);
    const std::string_view row = text_.substr(at, size);
    const uint64_t checksum = checksum_of(row);
    digester_.add_number(checksum);
    input_.places_.push_back({input_.text_.start + at, static_cast<uint32_t>(std::min(size, kMaxRowBytes + 1)),
                              static_cast<uint32_t>(checksum), line_at(at)});
    if (gathers_keys_ && input_.is_json() && size <= kMaxRowBytes) gather_keys(row);
    release_pages_before(at);
  }

  void gather_keys(std::string_view row) {
    const JsonMembers object = split_json_object(row);
    if (!object.is_whole) return;
    for (const JsonMember& member : object.members) {
      if (input_.columns_.size() == kMaxColumns || object.members.size() > kMaxColumns) return;
      if (input_.json_columns_.try_emplace(member.key, input_.columns_.size()).second) {
        input_.columns_.push_back(member.key);
      }
    }
  }

  // `at` never moves backwards.
  int64_t line_at(size_t at) {
    for (size_t end = 0; (end = text_.substr(0, at).find(line_end_, counted_)) != std::string_view::npos; ++line_) {
      counted_ = end + 1;
    }
    counted_ = at;
    return line_;
  }

  // Mapped pages count as the process's memory until they are given back.
  void release_pages_before(size_t at) {
    constexpr size_t kStride = size_t{4} << 20;
    for (; released_ + kStride <= at; released_ += kStride) {
      madvise(static_cast<char*>(mapping_) + released_, kStride, MADV_DONTNEED);
    }
  }

  Input& input_;
  size_t mapped_bytes_;
  void* mapping_ = nullptr;
  std::string_view text_;
  char line_end_ = '\n';
  bool gathers_keys_ = false;
  Digester digester_;
  int64_t line_ = 1;
  size_t counted_ = 0;
  size_t released_ = 0;
};

const Cell* TableRow::find(size_t column) const {
  if (column < cells.size() && cells[column].column == column) return &cells[column];
  const auto found = std::ranges::find(cells, column, &Cell::column);
  return found != cells.end() ? &*found : nullptr;
}

Input::Input(const std::filesystem::path& path, const InputOptions& options)
    : text_(open_text_file(path, options.encoding, options.scratch_folder)), opened_bytes_(text_.file.size()) {
  if (text_.parquet && options.delimiter) fail_usage("--delimiter cannot go with {}, a Parquet file", name());
  if (!text_.parquet && has_parquet_extension(path)) fail("{} is not a Parquet file, despite its name", name());
  if (text_.parquet) parquet_digest_ = text_.parquet->digest();
  digest_ = Scanner(*this).scan(text_.parquet ? U".jsonl" : inner_extension(path), options);
}

std::string Input::read_text(RowNumber row) const {
  const Place& place = places_[row];
  if (place.size > kMaxRowBytes) {
    throw Error(fmt::format("the row is larger than the limit of {} MiB", kMaxRowBytes >> 20),
                ErrorKind::invalid_request, "", "row_too_large");
  }
  std::string text = text_.file.read(place.offset, place.size);
  if (static_cast<uint32_t>(checksum_of(text)) != place.checksum) {
    fail("{} changed at line {} while the job was running. Restore it, and the same command resumes.", name(),
         place.line);
  }
  return text;
}

const File* Input::unchanged_parquet() const {
  if (!text_.parquet) return nullptr;
  if (text_.parquet->digest() != parquet_digest_) {
    fail("{} changed while the job was running. Restore it, and the same command resumes.", name());
  }
  return &*text_.parquet;
}

void Input::check_for_growth() const {
  const bool has_grown = text_.source ? text_.source->size() > text_.source_bytes : text_.file.size() > opened_bytes_;
  if (places_.empty() || !has_grown) return;
  if (text_.file.read(opened_bytes_ - 1, 2).find_first_of("\r\n") == std::string::npos) {
    fail(
        "{} was still being written when the job read it: the row at line {} was not whole. Run it with --overwrite "
        "once it is complete.",
        name(), places_.back().line);
  }
  log_warning("{} has grown while the job was running. The rows after that at line {} are not part of the job.", name(),
              places_.back().line);
}

TableRow Input::read_row(RowNumber row) const {
  TableRow result;
  try {
    const std::string text = read_text(row);
    is_json() ? split_json_row(text, result) : split_delimited_row(text, result);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_request) throw;
    result.problem = error.what();
  }
  return result;
}

std::string Input::clean_text(const Cell& cell) const {
  if (is_json()) return cell.text;
  const bool is_padded = pads_delimiters_ && cell.column > 0 && cell.text.starts_with(' ');
  return with_lf_line_ends(std::string_view(cell.text).substr(is_padded ? 1 : 0));
}

void Input::split_json_row(std::string_view text, TableRow& row) const {
  if (!parse_json(text, "the row", ErrorKind::invalid_request).is_object())
    fail_request("", "the row is not an object");
  for (const JsonMember& member : split_json_object(text).members) {
    const auto column = json_columns_.find(member.key);
    if (column == json_columns_.end()) fail_request("", "the row has keys past the limit of {} columns", kMaxColumns);
    row.cells.push_back({column->second, json_value_text(member.value), on_one_line(member.value)});
  }
}

void Input::split_delimited_row(std::string_view text, TableRow& row) const {
  std::vector<std::string> cells;
  const bool is_utf8 = is_valid_utf8(text);
  const DelimitedRecord record =
      read_delimited_record(is_utf8 ? text : replace_invalid_utf8(text), *delimiter_, &cells);
  // A blank cell too many is a needless delimiter, or else the last column's, pushed along by one that lacks quotes.
  if (cells.size() <= usual_width_ || !has_blanks_in_last_column_) {
    while (cells.size() > columns_.size() && trim_spaces(cells.back()).empty()) cells.pop_back();
  }
  // Surplus cells stay in the last column, so that the output loses none of them.
  for (size_t i = 0; i < cells.size(); ++i) {
    if (i < columns_.size()) {
      row.cells.push_back({i, std::move(cells[i])});
    } else {
      (row.cells.back().text += *delimiter_) += cells[i];
    }
  }
  if (!is_utf8) fail_request("", "the row is not valid UTF-8, unlike the rest of the file");
  if (record.has_open_quote && delimiter_ != '\t') fail_request("", "a cell opens a quote and does not close it");
  if (cells.size() > columns_.size()) {
    fail_request("", "the row has {} cells and the header {}: a value that holds the delimiter needs quotes",
                 cells.size(), columns_.size());
  }
}

}  // namespace millrace
