#include "tools/dump/dump_listing.hpp"

#include <charconv>
#include <filesystem>

#include "base/error.hpp"
#include "base/platform/file.hpp"

namespace fractile {
namespace {

// What stands around the rows, between them, and before the run in each.
struct Syntax {
  std::string head;
  std::string_view separator;
  std::string_view tail;
  std::string_view before_run;
};

Syntax syntax_of(bool is_statistics, int version) {
  if (is_statistics) return {"run,order,node,op,slot,name,dtype,shape,min,max,mean,norm,nans,infinities\n", "\n", "\n"};
  return {text("{{\"format\": \"{}\", \"version\": {}, \"tensors\": [\n", kDumpFormat, version), ",\n", "\n]}\n",
          "\"run\":"};
}

std::string_view last_row(std::string_view rows, bool is_statistics) {
  bool is_quoted = false;  // In CSV, a quoted name may span lines.
  size_t start = rows.size();
  for (; start > 0 && (rows[start - 1] != '\n' || is_quoted); --start)
    is_quoted ^= is_statistics && rows[start - 1] == '"';
  return rows.substr(start);
}

}  // namespace

DumpListing::DumpListing(const std::string& folder, bool is_statistics)
    : path_(text("{}/{}", folder, is_statistics ? "statistics.csv" : kDumpIndex)), is_statistics_(is_statistics) {
  if (!std::filesystem::exists(std::filesystem::symlink_status(path_))) return;
  const auto foreign = [&] {
    return invalid_argument("{}: a dump would replace it, and it is not as a dump left it: give another folder", path_);
  };
  const MappedFile file(path_);
  std::string_view rows = file.bytes();
  const Syntax syntax = syntax_of(is_statistics, 1);
  if (!rows.starts_with(syntax.head) && !rows.starts_with(syntax_of(is_statistics, kNewestDumpVersion).head))
    throw foreign();
  if (!rows.ends_with(syntax.tail)) throw foreign();
  rows = rows.substr(0, rows.size() - syntax.tail.size());
  rows.remove_prefix(std::min(syntax.head.size(), rows.size()));
  end_of_rows_ = syntax.head.size() + rows.size();
  if (rows.empty()) return;
  const std::string_view row = last_row(rows, is_statistics);
  const size_t at = row.find(syntax.before_run);
  int run = 0;
  if (at == std::string_view::npos ||
      std::from_chars(row.data() + at + syntax.before_run.size(), row.data() + row.size(), run).ec != std::errc()) {
    throw foreign();
  }
  last_run_ = run;
}

void DumpListing::append(const std::vector<std::string>& rows, bool is_later_dump, FileSet& files,
                         const Readers& readers) const {
  const Syntax syntax = syntax_of(is_statistics_, is_later_dump ? kNewestDumpVersion : 1);
  const std::string end = join(rows, syntax.separator).append(is_statistics_ && rows.empty() ? "" : syntax.tail);
  if (!end_of_rows_) return files.add(path_, readers).write(syntax.head + end);
  if (rows.empty()) return;
  files.patch(path_, *end_of_rows_, text("{}{}", last_run_ ? syntax.separator : "", end), readers);
  if (is_later_dump && !is_statistics_) files.patch(path_, 0, syntax.head, readers);
}

}  // namespace fractile
