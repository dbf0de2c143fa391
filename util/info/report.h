// What weft_info has found, for people or for programs.
#pragma once

#include <string>
#include <vector>

namespace weft::info {

enum class Verdict { ok, left_out, warning, error };

struct Finding {
    std::string name;
    Verdict verdict = Verdict::ok;
    std::string value{};
    std::string reason{};
    std::string fix{};
    // Only in JSON.
    std::vector<std::pair<const char*, std::string>> details{};
};

struct Section {
    const char* key;
    const char* title;
    std::vector<Finding> findings{};
};

using Report = std::vector<Section>;

bool has_error(const Report& report);
void print_text(const Report& report);
void print_json(const Report& report);

} // namespace weft::info
