#include "table/readers/workbook.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/json_text.h"
#include "base/names.h"
#include "io/archive.h"
#include "table/column_names.h"
#include "table/readers/excel_values.h"
#include "table/readers/xml.h"

namespace millrace {
namespace {

constexpr uint64_t kMaxSmallPartBytes = uint64_t{64} << 20;

bool is_true(std::string_view text) { return text == "1" || text == "true"; }

// A string, shared or inline, is the text of its <t> elements, less those that only spell out how it sounds.
class CellText {
 public:
  void open(std::string_view name) {
    if (name == "rPh") is_phonetic_ = true;
    is_gathering_ = (name == "t" && !is_phonetic_) || name == "v";
  }

  void close(std::string_view name) {
    if (name == "rPh") is_phonetic_ = false;
    is_gathering_ = false;
  }

  void add(std::string_view more) {
    if (is_gathering_) text_ += more;
    if (text_.size() > kMaxRowBytes)
      fail("a cell of the workbook is larger than the limit of {} MiB", kMaxRowBytes >> 20);
  }

  std::string take() { return std::exchange(text_, {}); }

 private:
  std::string text_;
  bool is_gathering_ = false;
  bool is_phonetic_ = false;
};

class WorkbookReader {
 public:
  WorkbookReader(const UserFile& workbook, const InputOptions& options)
      : workbook_(workbook), options_(options), strings_(File::scratch(options.scratch_folder)) {}

  void read(const std::function<void(int64_t, std::vector<std::string>)>& take) {
    const std::string sheet = find_sheet();
    read_styles();
    read_strings();
    read_cells(sheet, take);
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const { fail("{} is damaged: {}", workbook_.name, problem); }

  template <typename T>
  T number_in(std::string_view text) const {
    text = trim_spaces(text);
    T number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(static_cast<double>(number)))
      refuse("it holds a bad number");
    return number;
  }

  bool read_part(const std::string& path, uint64_t most_bytes, XmlReader::Handlers handlers) const {
    XmlReader reader(workbook_.name, std::move(handlers));
    bool is_found = false;
    read_archive(workbook_.file, most_bytes, [&](const std::string& name) -> ByteSink {
      if (is_found || fold_case(name) != fold_case(path)) return nullptr;
      is_found = true;
      return [&](std::string_view bytes) { reader.feed(bytes); };
    });
    if (is_found) reader.feed("", /*is_last=*/true);
    return is_found;
  }

  // Also learns where the other parts are, and how dates are counted.
  std::string find_sheet() {
    std::map<std::string, std::string, std::less<>> sheet_paths;
    const auto note_part = [&](std::string_view, XmlAttributes part) {
      const std::string_view target = part["Target"];
      const std::string path = target.starts_with('/') ? std::string(target.substr(1)) : "xl/" + std::string(target);
      if (part["Type"].ends_with("/worksheet")) sheet_paths.emplace(part["Id"], path);
      if (part["Type"].ends_with("/sharedStrings")) strings_path_ = path;
      if (part["Type"].ends_with("/styles")) styles_path_ = path;
    };
    std::vector<std::string> names;
    std::vector<std::string> paths;
    const auto note_sheet = [&](std::string_view element, XmlAttributes attributes) {
      if (element == "workbookPr") counts_from_1904_ |= is_true(attributes["date1904"]);
      const auto path = sheet_paths.find(attributes["id"]);
      if (element != "sheet" || path == sheet_paths.end()) return;
      names.emplace_back(attributes["name"]);
      paths.push_back(path->second);
    };
    if (!read_part("xl/_rels/workbook.xml.rels", kMaxSmallPartBytes, {note_part}) ||
        !read_part("xl/workbook.xml", kMaxSmallPartBytes, {note_sheet})) {
      fail("{} is a zip archive, and no Excel workbook. Unpack it, or save it as .xlsx or CSV.", workbook_.name);
    }
    if (names.empty()) refuse("it has no sheet");
    if (!options_.sheet && names.size() == 1) return paths.front();
    const std::vector<size_t> chosen =
        options_.sheet ? matching_columns(names, *options_.sheet) : std::vector<size_t>();
    if (chosen.size() == 1) return paths[chosen.front()];
    std::ranges::transform(names, names.begin(), json_string);
    fail("{} has the sheets {}. Name one of them with --sheet.", workbook_.name, fmt::join(names, ", "));
  }

  void read_styles() {
    std::map<int, std::string> codes;
    std::string_view list;
    const auto open = [&](std::string_view element, XmlAttributes attributes) {
      if (element == "numFmts") list = "numFmt";
      if (element == "cellXfs") list = "xf";
      if (element != list) return;
      const int id = attributes["numFmtId"].empty() ? 0 : number_in<int>(attributes["numFmtId"]);
      if (element == "numFmt") codes[id] = attributes["formatCode"];
      if (element == "xf") styles_.push_back(style_of_format(id, codes[id]));
    };
    const auto close = [&](std::string_view element) {
      if (element == "numFmts" || element == "cellXfs") list = "";
    };
    read_part(styles_path_, kMaxSmallPartBytes, {open, close});
  }

  // They wait on the disk, as JSON.
  void read_strings() {
    CellText text;
    std::string buffer;
    const auto close = [&](std::string_view element) {
      text.close(element);
      if (element != "si") return;
      const std::string json = json_string(unescape_excel_text(text.take()));
      string_starts_.push_back(string_starts_.back() + json.size());
      buffer += json;
      if (buffer.size() > size_t{1} << 20) strings_.append(std::exchange(buffer, {}));
      if (string_starts_.size() > size_t{64} << 20) refuse("it has too many strings");
    };
    read_part(strings_path_, kMaxWorkbookPartBytes,
              {[&](std::string_view element, XmlAttributes) { text.open(element); }, close,
               [&](std::string_view more) { text.add(more); }});
    strings_.append(buffer);
  }

  std::string value_of(const std::string& type, size_t style, const std::string& text) const {
    if (text.empty()) return "";
    if (type == "b") return is_true(text) ? "true" : "false";
    if (type == "e") return "null";  // Such as #N/A.
    if (type == "s") {
      const auto index = number_in<uint32_t>(text);
      if (size_t{index} + 1 >= string_starts_.size()) refuse("a cell names a string that it lacks");
      return strings_.read(string_starts_[index], string_starts_[index + 1] - string_starts_[index]);
    }
    if (!type.empty() && type != "n") return json_string(unescape_excel_text(text));
    return spell_excel_number(number_in<double>(text), style < styles_.size() ? styles_[style] : NumberStyle::number,
                              counts_from_1904_);
  }

  size_t column_in(std::string_view reference) const {
    size_t column = 0;
    for (const char letter : reference.substr(0, std::min<size_t>(reference.find_first_of("0123456789"), 4))) {
      if (letter < 'A' || letter > 'Z') refuse("a cell has a bad address");
      column = column * 26 + (letter - 'A' + 1);
    }
    return column;
  }

  void read_cells(const std::string& path, const std::function<void(int64_t, std::vector<std::string>)>& take) const {
    CellText text;
    int64_t row = 0;
    size_t column = 0;  // From 1.
    size_t style = 0;
    size_t row_bytes = 0;
    std::string type;
    bool is_formula = false;
    std::vector<std::string> values;
    const auto open = [&](std::string_view element, XmlAttributes attributes) {
      text.open(element);
      is_formula |= element == "f";
      if (element == "row") {
        const int64_t next = attributes["r"].empty() ? row + 1 : number_in<int>(attributes["r"]);
        if (next <= row || next > kMaxSheetRows) refuse("its rows are out of order");
        row = next;
        column = row_bytes = 0;
      } else if (element == "c") {
        const size_t next = attributes["r"].empty() ? column + 1 : column_in(attributes["r"]);
        if (next <= column || next > kMaxColumns) refuse("its cells are out of order");
        column = next;
        type = attributes["t"];
        style = attributes["s"].empty() ? 0 : number_in<uint32_t>(attributes["s"]);
        is_formula = false;
        text.take();
      }
    };
    const auto close = [&](std::string_view element) {
      text.close(element);
      if (element == "row" && !values.empty()) take(row, std::exchange(values, {}));
      if (element != "c" || column == 0) return;
      std::string value = value_of(type, style, text.take());
      if (value.empty() && is_formula && type != "str") value = kUncomputedFormula;
      if (value.empty() || value == R"("")") return;
      row_bytes += value.size();
      if (row_bytes > 2 * kMaxRowBytes)
        fail("row {} of {} is larger than the limit of {} MiB", row, workbook_.name, kMaxRowBytes >> 20);
      values.resize(column);
      values.back() = std::move(value);
    };
    if (!read_part(path, kMaxWorkbookPartBytes, {open, close, [&](std::string_view more) { text.add(more); }}))
      refuse("a sheet is missing");
  }

  const UserFile& workbook_;
  const InputOptions& options_;
  std::string styles_path_;
  std::string strings_path_;
  bool counts_from_1904_ = false;
  std::vector<NumberStyle> styles_;
  File strings_;
  std::deque<uint64_t> string_starts_{0};
};

}  // namespace

void read_sheet(const UserFile& workbook, const InputOptions& options,
                const std::function<void(int64_t, std::vector<std::string>)>& take) {
  WorkbookReader(workbook, options).read(take);
}

}  // namespace millrace
