// Output for programs. It keeps the JSON library, which is slow to compile, in one file.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <concepts>
#include <optional>
#include <string_view>

namespace weft {

class Json {
public:
    using Member = std::pair<const char*, Json>;

    Json(); // null
    Json(bool value);
    Json(double value);
    Json(std::string_view text);
    Json(const std::string& text) : Json(std::string_view(text)) {}
    Json(const char* text) : Json(std::string_view(text)) {}
    template <std::signed_integral Number>
    Json(Number number) : Json(of(std::int64_t{number}))
    {}
    template <std::unsigned_integral Number>
    Json(Number number) : Json(of(std::uint64_t{number}))
    {}
    template <typename T>
    Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json())
    {}
    template <typename T>
    Json(const std::vector<T>& values) : Json(array())
    {
        for (const T& value : values)
            push(value);
    }

    Json(const Json& other);
    Json& operator=(const Json&) = delete;
    ~Json();

    static Json object(std::initializer_list<Member> members = {});
    static Json array();

    Json& set(std::string_view key, Json value);
    void push(Json value);

    void print() const; // to stdout

private:
    static Json of(std::int64_t number);
    static Json of(std::uint64_t number);

    std::unique_ptr<nlohmann::ordered_json> value_;
};

} // namespace weft
