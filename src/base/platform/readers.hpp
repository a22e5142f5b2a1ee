#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace fractile {

// Who, besides its owner, may read what is written from some files. By default anyone whom the umask allows.
struct Readers {
  bool has_group = true;
  bool has_others = true;
  std::optional<gid_t> group;  // The only group that may, if it matters which.

  // Leaves those who may read the file at `path` too, if there is one.
  void narrow_to(const std::string& path);
  // Takes from an open file the permissions of anyone else. False, with errno set, if that fails.
  bool impose_on(int descriptor) const;
};

}  // namespace fractile
