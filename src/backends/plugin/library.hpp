#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/error.hpp"
#include "fractile/plugin.h"

namespace fractile::plugin {

// A loaded plugin whose tables have been checked.
class Library {
 public:
  explicit Library(const std::string& path);

  std::string_view name() const { return plugin_->name; }
  std::span<const FractilePluginOperator> operators() const { return {plugin_->operators, plugin_->operator_count}; }
  std::span<const FractilePluginKernel> kernels() const { return {plugin_->kernels, plugin_->kernel_count}; }

  // Throws if one of the plugin's functions has returned a message.
  void check(const char* message, ErrorKind kind) const;

 private:
  std::shared_ptr<void> handle_;
  const FractilePlugin* plugin_;
};

}  // namespace fractile::plugin
