#include "json.h"

#include <nlohmann/json.hpp>

#include <iostream>

namespace weft {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : value_(std::make_unique<Value>(value)) {}
Json::Json(double value) : value_(std::make_unique<Value>(value)) {}
Json::Json(std::string_view text) : value_(std::make_unique<Value>(text)) {}
Json::Json(const Json& other) : value_(std::make_unique<Value>(*other.value_)) {}
Json::~Json() = default;

Json Json::of(std::int64_t number)
{
    Json json;
    *json.value_ = number;
    return json;
}

Json Json::of(std::uint64_t number)
{
    Json json;
    *json.value_ = number;
    return json;
}

Json Json::object(std::initializer_list<Member> members)
{
    Json json;
    *json.value_ = Value::object();
    for (const auto& [key, value] : members)
        json.set(key, value);
    return json;
}

Json Json::array()
{
    Json json;
    *json.value_ = Value::array();
    return json;
}

Json& Json::set(std::string_view key, Json value)
{
    (*value_)[std::string(key)] = std::move(*value.value_);
    return *this;
}

void Json::push(Json value)
{
    value_->push_back(std::move(*value.value_));
}

void Json::print() const
{
    // Texts come from users and peers, and need not be UTF-8.
    std::cout << value_->dump(2, ' ', true, Value::error_handler_t::replace) << '\n';
}

} // namespace weft
