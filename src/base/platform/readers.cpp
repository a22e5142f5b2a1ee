#include "base/platform/readers.hpp"

#include <sys/stat.h>
#include <unistd.h>

namespace fractile {

void Readers::narrow_to(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return;
  has_group &= (status.st_mode & S_IRGRP) != 0;
  if ((status.st_mode & S_IROTH) != 0) return;
  has_others = false;
  has_group &= group.value_or(status.st_gid) == status.st_gid;
  group = status.st_gid;
}

bool Readers::impose_on(int descriptor) const {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return false;
  const bool keeps_group =
      has_group && (group.value_or(status.st_gid) == status.st_gid || fchown(descriptor, -1, *group) == 0);
  const mode_t refused = (keeps_group ? 0 : S_IRWXG) | (has_others ? 0 : S_IRWXO);
  return (status.st_mode & refused) == 0 || fchmod(descriptor, status.st_mode & 0777 & ~refused) == 0;
}

}  // namespace fractile
