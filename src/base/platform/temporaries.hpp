#pragma once

#include <string>

namespace fractile {

// A lock on the process's list of temporary files. While the list holds any, a signal that would end the process, such
// as SIGTERM, removes them first, and waits for the lock to do so. A signal that the program handles is left to it.
class Temporaries {
 public:
  Temporaries();
  Temporaries(const Temporaries&) = delete;
  Temporaries& operator=(const Temporaries&) = delete;
  ~Temporaries();

  // Lists a new hidden path in the folder of `path`.
  std::string add_beside(const std::string& path);
  // Takes it off the list, and deletes the file if it is still there.
  void remove(const std::string& temporary);
};

}  // namespace fractile
