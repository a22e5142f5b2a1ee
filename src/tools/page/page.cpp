#include "tools/page/page.hpp"

#include "base/io/json.hpp"
#include "base/text.hpp"

namespace fractile {
namespace {

constexpr std::string_view kPage =
#include "page.html.inc"
    ;
constexpr std::string_view kPlaceholder = "\"DATA\"";

}  // namespace

Report with_page(Report report, std::string_view command, const Caption& caption) {
  const Json about{{"Model", caption.model},
                   {"Reference", caption.reference},
                   {"Inputs", caption.inputs},
                   {"Precision", caption.precision},
                   {"Target", caption.target}};
  const std::string data =
      text(R"({{"command": "{}", "caption": {}, "report": {}}})", command, json_text(about, -1), report.json);
  const size_t at = kPage.find(kPlaceholder);
  report.html = kPage.substr(0, at);
  // In JSON a "<" can only be in a string, where it could close the script element.
  for (const char c : data) report.html += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  report.html += kPage.substr(at + kPlaceholder.size());
  return report;
}

}  // namespace fractile
