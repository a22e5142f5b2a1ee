#pragma once

#include <string>
#include <string_view>

// Text as people type and save it.
namespace fractile {

// The spelling by which an option's value is looked up: in lower case, with "_" for "-" and no white space around it.
std::string plain_word(std::string_view word);
inline bool same_word(std::string_view a, std::string_view b) { return plain_word(a) == plain_word(b); }

// The length of the UTF-8 character that `bytes` start with, or 0 if they start with none.
std::size_t utf8_length(std::string_view bytes);
// A model's name as UTF-8. Other bytes are spelled \xff, as by Python's "backslashreplace", so that names stay apart.
std::string as_text(std::string_view name);

// Throws if these are the few lines that Git LFS leaves in place of a file's contents.
void refuse_lfs_pointer(std::string_view bytes);
// The contents of a text file without a byte order mark. Throws for UTF-16 and for a Git LFS pointer.
std::string_view text_in(std::string_view bytes);

}  // namespace fractile
