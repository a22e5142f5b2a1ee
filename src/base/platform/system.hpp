#pragma once

#include <cstdint>
#include <memory>
#include <string>

// Small services of the operating system.
namespace fractile {

// The size of one core's second-level cache. It is zero or less if the system does not report it.
std::int64_t reported_l2_bytes();

// The most memory that this process has had resident.
std::size_t peak_resident_bytes();

// Sets the name that debuggers and `top` show.
void name_this_thread(const char* name);

// Makes other threads and processes that lock the same folder wait until the result is released, if the file system
// has locks.
std::shared_ptr<void> lock_folder(const std::string& folder);

// Keeps the plugin at exactly this path loaded until the result is released. Throws if it cannot be loaded.
std::shared_ptr<void> load_library(const std::string& path);
// Null if the library does not export that name.
void* find_symbol(const std::shared_ptr<void>& library, const char* name);

}  // namespace fractile
