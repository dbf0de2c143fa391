// Where the rest of this copy of weft is: installed, moved since, or still in its build folder.
#pragma once

#include <filesystem>
#include <optional>

namespace weft {

inline constexpr const char* plugin_name = "libweft-fi.so";

// Each is empty if it cannot be told.
std::filesystem::path folder_of_this_program();
std::filesystem::path library_of(const void* symbol);

bool has_plugin(const std::filesystem::path& folder);
std::optional<std::filesystem::path> own_plugin_folder();

} // namespace weft
