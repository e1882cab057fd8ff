#include "report/page/markdown.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace millrace::report {
namespace {

bool is_word_byte(std::string_view text, size_t at) {
  return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
}

// Whether the byte at `at` could begin markup, a formula or a link. No line begins with a name, so lists need no care.
bool is_markdown_mark(std::string_view text, size_t at) {
  if (text[at] == '_') return !is_word_byte(text, at - 1) || !is_word_byte(text, at + 1);
  if (text[at] == ':') return text.substr(at).starts_with("://");
  if (text[at] == '.') return text.substr(0, at).ends_with("www");
  return std::string_view("\\`*[]<>|&#~$@").find(text[at]) != std::string_view::npos;
}

std::string escape_markdown(std::string_view text) {
  std::string escaped;
  for (size_t at = 0; at < text.size(); ++at) {
    if (is_markdown_mark(text, at)) escaped += '\\';
    escaped += text[at];
  }
  return escaped;
}

std::string markdown_row(const std::vector<std::string>& row) {
  std::string line = "|";
  for (const std::string& entry : row) line += fmt::format(" {} |", entry.empty() ? "–" : escape_markdown(entry));
  return line + "\n";
}

std::string markdown_block(const Table& table) {
  std::string text = table.caption.empty() ? "" : fmt::format("### {}\n\n", escape_markdown(table.caption));
  text += markdown_row(table.columns) + "|";
  for (size_t i = 0; i < table.columns.size(); ++i) text += table.is_numeric(i) ? "--:|" : "---|";
  text += "\n";
  for (const std::vector<std::string>& row : table.rows) text += markdown_row(row);
  return text + "\n";
}

std::string markdown_block(const std::vector<Finding>& findings) {
  std::string text;
  for (const auto& [label, answer, detail] : findings) {
    text += fmt::format("- **{}:** {}. {}\n", escape_markdown(label), escape_markdown(answer), escape_markdown(detail));
  }
  return text + "\n";
}

std::string markdown_block(const Paragraph& paragraph) {
  return fmt::format("{}{}\n\n", paragraph.is_warning ? "> " : "", escape_markdown(paragraph.text));
}

std::string markdown_block(const ShellCommand& command) {
  const std::string fence(3 + std::ranges::count(command.text, '`'), '`');
  return fmt::format("{0}sh\n{1}\n{0}\n\n", fence, command.text);
}

std::string markdown_block(const std::vector<Chart>& /*charts*/) { return ""; }

}  // namespace

std::string to_markdown(const Document& document, const std::filesystem::path& chart_folder) {
  std::string text = fmt::format("# {}\n\n{}\n\n", escape_markdown(document.title), escape_markdown(document.summary));
  for (const Section& section : document.sections) {
    text += fmt::format("## {}\n\n", escape_markdown(section.title));
    for (const auto& [file_name, chart] : chart_folder.empty() ? std::vector<NamedChart>() : charts_of(section)) {
      text += fmt::format("![{}](<{}>)\n\n", escape_markdown(chart->title),
                          escape_markdown(printable((chart_folder / file_name).string())));
    }
    for (const Block& block : section.blocks)
      text += std::visit([](const auto& part) { return markdown_block(part); }, block);
  }
  text.pop_back();
  return text;
}

}  // namespace millrace::report
