// What can travel, and how that which is not plain data becomes bytes and back.
#pragma once

#include <weft/group/view.h>

#include <climits>
#include <cstring>
#include <functional>
#include <string_view>

namespace weft {
inline namespace v1 {

// The hook for a type of your own. It takes precedence over every other way to send that type.
//
//     template <>
//     struct weft::Serializer<Species> {
//         static std::string serialize(const Species& species);
//         static Species deserialize(std::string_view bytes);
//     };
template <class T>
struct Serializer {};

namespace detail {

template <class T>
concept Hooked = requires(const T& value)
{
    Serializer<std::remove_cv_t<T>>::serialize(value);
};

template <class T>
concept ProtobufLike = requires(std::remove_cv_t<T>& message, std::string* bytes)
{
    std::as_const(message).SerializeToString(bytes);
    message.ParseFromArray(bytes->data(), 0);
};

template <class T>
concept Strided = !Hooked<T> && requires(const T& array)
{
    view_of(array);
};

template <class T>
concept Contiguous =
    !Hooked<T> && !Strided<T> && std::ranges::contiguous_range<T&> && std::ranges::sized_range<T&>;

template <class T>
concept Resizable = Contiguous<T> && requires(T& container)
{
    container.resize(std::size_t{});
};

template <class T>
inline constexpr bool is_view = false;
template <class T>
inline constexpr bool is_view<View<T>> = true;

// One that owns its elements has more to copy than its bytes, or passes its constness on to them.
template <class T>
concept ShallowMdspan = Strided<T> && std::is_trivially_copyable_v<T> &&
    std::same_as<decltype(view_of(std::declval<T&>())),
                 decltype(view_of(std::declval<const T&>()))>;

// It only refers to its elements, so a temporary one is as good as any.
template <class T>
concept Borrowed = is_view<std::remove_cv_t<T>> || ShallowMdspan<std::remove_cv_t<T>> ||
    (Contiguous<T>&& std::ranges::borrowed_range<T>);

template <class T>
struct Elements {
    using type = T;
};
template <Strided T>
struct Elements<T> {
    using type = typename decltype(view_of(std::declval<T&>()))::element_type;
};
template <Contiguous T>
struct Elements<T> {
    using type = std::remove_reference_t<std::ranges::range_reference_t<T&>>;
};

// What is no array is its own only element. Const if the elements cannot be written.
template <class T>
using ElementOf = typename Elements<std::remove_reference_t<T>>::type;
template <class T>
using ValueOf = std::remove_cv_t<ElementOf<T>>;

template <class T>
consteval bool is_plain()
{
    if constexpr (Hooked<T> || ProtobufLike<T> || std::is_pointer_v<T> || Strided<T> || Borrowed<T>)
        return false;
    else if constexpr (Contiguous<T>)
        return std::is_trivially_copyable_v<T> && is_plain<ValueOf<T>>();
    else // Unlike "trivially copyable", this takes in a pair.
        return std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>;
}

// Its elements travel as they lie in memory.
template <class T>
concept Flat = is_plain<ValueOf<T>>();

template <class T>
consteval bool is_sendable()
{
    if constexpr (Strided<T> || Contiguous<T>)
        return is_sendable<ValueOf<T>>();
    else
        return Hooked<T> || ProtobufLike<T> || is_plain<T>();
}

template <class T>
std::size_t element_count(const T& value)
{
    if constexpr (Strided<T>)
        return view_of(value).size();
    else if constexpr (Contiguous<T>)
        return std::ranges::size(value);
    else
        return 1;
}

template <class T, class Visit>
void for_each_element(T& value, const Visit& visit)
{
    if constexpr (Strided<T>)
        view_of(value).for_each(visit);
    else if constexpr (Contiguous<T>)
        std::ranges::for_each(value, std::cref(visit));
    else
        visit(value);
}

// Elements that are not plain travel one after another, each behind its length.
void append_part(std::string& bytes, std::string_view part);
std::vector<std::string_view> parts_of(std::string_view bytes);

// These throw.
[[noreturn]] void refuse_count(std::size_t given, std::size_t wanted, const char* unit);
[[noreturn]] void refuse_message(const char* verb);
[[noreturn]] void blame_callback(const char* kind); // for what is being handled

template <class T>
std::string serialize(const T& value)
{
    std::string bytes;
    if constexpr (Hooked<T>) {
        try {
            bytes = Serializer<T>::serialize(value);
        } catch (...) {
            blame_callback("serializer");
        }
    } else if constexpr (ProtobufLike<T>) {
        if (!value.SerializeToString(&bytes))
            refuse_message("serialize");
    } else if constexpr (Flat<T> && Contiguous<T>) {
        bytes.append(reinterpret_cast<const char*>(std::ranges::data(value)),
                     element_count(value) * sizeof(ValueOf<T>));
    } else if constexpr (Flat<T>) {
        for_each_element(value, [&](const auto& element) {
            bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
        });
    } else {
        for_each_element(value,
                         [&](const auto& element) { append_part(bytes, serialize(element)); });
    }
    return bytes;
}

template <class T>
void deserialize_into(T& value, std::string_view bytes);

template <class T>
T deserialize(std::string_view bytes)
{
    if constexpr (Hooked<T>) {
        return Serializer<T>::deserialize(bytes);
    } else {
        T value{};
        deserialize_into(value, bytes);
        return value;
    }
}

template <class T>
void deserialize_into(T& value, std::string_view bytes)
{
    if constexpr (Hooked<T>) {
        value = deserialize<T>(bytes);
    } else if constexpr (ProtobufLike<T>) {
        if (bytes.size() > INT_MAX ||
            !value.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
            refuse_message("parse");
    } else if constexpr (Flat<T>) {
        constexpr std::size_t size = sizeof(ValueOf<T>);
        if constexpr (Resizable<T>)
            value.resize(bytes.size() / size);
        if (bytes.size() != element_count(value) * size)
            refuse_count(bytes.size(), element_count(value) * size, "bytes");
        const char* next = bytes.data();
        if constexpr (Contiguous<T>)
            std::copy_n(next, bytes.size(), reinterpret_cast<char*>(std::ranges::data(value)));
        else
            for_each_element(value, [&](auto& element) {
                std::memcpy(static_cast<void*>(&element), std::exchange(next, next + size), size);
            });
    } else if constexpr (Resizable<T>) {
        value.clear();
        for (const std::string_view part : parts_of(bytes))
            value.push_back(deserialize<ValueOf<T>>(part));
    } else {
        const std::vector<std::string_view> parts = parts_of(bytes);
        if (parts.size() != element_count(value))
            refuse_count(parts.size(), element_count(value), "elements");
        auto next = parts.begin();
        for_each_element(value, [&](auto& element) { deserialize_into(element, *next++); });
    }
}

template <class T>
struct Owner {
    using type = T;
};
template <class T>
requires(Strided<T> || Borrowed<T> || std::is_array_v<T>) struct Owner<T> {
    using Value = ValueOf<T>;
    using type = std::conditional_t<std::is_same_v<Value, char>, std::string, std::vector<Value>>;
};

} // namespace detail

// Plain data, a Protobuf message, a type with a Serializer, or a contiguous range, a View or an
// mdspan of any of these.
template <class T>
concept Sendable = detail::is_sendable<std::remove_cvref_t<T>>();

// A variable of such a type, or a view whose elements can be written.
template <class T>
concept Receivable = Sendable<T> && !std::is_const_v<detail::ElementOf<T>> &&
                     (std::is_lvalue_reference_v<T> || detail::Borrowed<std::remove_cvref_t<T>>);

// What a T arrives as: itself, or for a view a vector, or for characters a string.
template <class T>
using Owned = typename detail::Owner<std::remove_cvref_t<T>>::type;

} // namespace v1
} // namespace weft
