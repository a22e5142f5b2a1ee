#pragma once

#include <new>
#include <system_error>

#include "base/error.hpp"
#include "ir/dim.hpp"

namespace fractile {

// Calls `body`, and lets nothing of Fractile's leave but an Error that starts with `context`, if there is one.
template <class Body>
decltype(auto) reporting(std::string_view context, Body body) {
  const auto located = [&](const Error& error) {
    return context.empty() || std::string_view(error.what()).starts_with(context) ? error : within(context, error);
  };
  try {
    return body();
  } catch (const Error& error) {
    throw located(error);
  } catch (const std::bad_alloc&) {
    throw located(Error(ErrorKind::kOutOfMemory, "out of memory"));
  } catch (const std::logic_error& error) {
    throw located(Error(ErrorKind::kRuntime, text("internal error: {}", error.what())));
  } catch (const std::system_error& error) {
    throw located(Error(ErrorKind::kIo, error.what()));
  } catch (const NotKnown&) {
    throw located(unsupported("it needs a shape that is not known when the model is loaded"));
  }
}

}  // namespace fractile
