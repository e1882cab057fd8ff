// Files as rows, with the columns `path` and `text`.
#include <fcntl.h>

#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/utf8.h"
#include "table/row_source.h"

namespace millrace {
namespace {

class DocumentRows final : public RowSource {
 public:
  DocumentRows(const std::vector<std::filesystem::path>& paths, const InputOptions& options)
      : encoding_(options.encoding), scratch_folder_(options.scratch_folder) {
    facts_ = {.name = "the documents", .columns = {"path", "text"}, .rows = static_cast<RowNumber>(paths.size())};
    Digester digester;
    Progress progress("Reading", std::ssize(paths), "files");
    for (const std::filesystem::path& path : paths) {
      if (!is_regular_file(path)) fail("--documents needs files, and {} is not one", path.string());
      const File file(path, O_RDONLY);
      const Document& document =
          documents_.emplace_back(Document{path.string(), file.size(), file.digest(kMaxRowBytes).low});
      digester.add_part(document.path);
      digester.add_number(document.checksum);
      progress.advance();
    }
    facts_.digest = digester.digest();
  }

  size_t size(RowNumber row) const override { return std::min(documents_[row].size, kMaxRowBytes); }

  TableRow read_row(RowNumber row) const override {
    const Document& document = documents_[row];
    if (File(document.path, O_RDONLY).digest(kMaxRowBytes).low != document.checksum) {
      fail("{} changed while the job was running. The same command goes on with it as it is now.", document.path);
    }
    TableRow result{.cells = {{.column = 0, .text = replace_invalid_utf8(document.path)}}};
    try {
      if (document.size > kMaxRowBytes) refuse_large_row();
      const UserFile text = as_utf8(open_user_file(document.path, scratch_folder_), encoding_, scratch_folder_);
      if (text.file.size() > kMaxRowBytes) refuse_large_row();
      const std::string contents = text.file.read(text.start, text.file.size());
      if (!is_valid_utf8(contents) || contents.find('\0') != contents.npos) {
        fail("{} is not text in UTF-8. {}", text.name, kEncodingAdvice);
      }
      result.cells.push_back({.column = 1, .text = with_lf_line_ends(contents)});
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::usage || error.code() == kDiskFault) throw;
      result.problem = error.what();
    }
    return result;
  }

 private:
  struct Document {
    std::string path;
    size_t size = 0;
    uint64_t checksum = 0;
  };

  std::string encoding_;
  std::filesystem::path scratch_folder_;
  std::vector<Document> documents_;
};

}  // namespace

RowSourcePtr read_documents(const std::vector<std::filesystem::path>& paths, const InputOptions& options) {
  return std::make_unique<DocumentRows>(paths, options);
}

}  // namespace millrace
