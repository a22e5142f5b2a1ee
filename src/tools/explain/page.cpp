#include "tools/explain/page.hpp"

namespace fractile {
namespace {

constexpr std::string_view kPage =
#include "page.html.inc"
    ;
constexpr std::string_view kPlaceholder = "\"REPORT\"";

}  // namespace

std::string html_page(std::string_view json) {
  const size_t at = kPage.find(kPlaceholder);
  std::string page(kPage.substr(0, at));
  // In JSON a "<" can only be in a string, where it could close the script element.
  for (const char c : json) page += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return page += kPage.substr(at + kPlaceholder.size());
}

}  // namespace fractile
