// How the templates hand their arguments to the library, with the types erased. Not for users.
#pragma once

#include <weft/group/element.h>
#include <weft/group/serializer.h>

#include <functional>
#include <optional>

namespace weft {
inline namespace v1 {

// A number of elements for each rank.
using Counts = std::vector<std::size_t>;

namespace detail {

struct Buffer {
    std::size_t bytes() const { return count * element_size; }

    void* data = nullptr;
    std::size_t count = 0;
    std::size_t element_size = 1;
    DataType type = DataType::uint8;
    std::optional<Layout> layout{};  // unless it is contiguous
    std::shared_ptr<void> storage{}; // what the operation keeps alive
};

struct Target {
    Buffer buffer;
    // Makes room for that many elements. Empty if their number is fixed.
    std::function<void*(std::size_t count)> resize{};
    // Of a gather: gets the byte at which each rank's part starts, and the end.
    std::vector<std::size_t>* starts = nullptr;
};

// A collective with a block for each rank.
struct Blocks {
    enum class Kind { allgather, gather, scatter, reduce_scatter, alltoall };

    Kind kind;
    Buffer source;
    Buffer result;
    std::optional<int> root{};
    Op op = Op::sum;
    Counts counts{}; // of the source's blocks, unless they are equal
    Counts result_counts{};
};

template <class T>
Buffer buffer_of(T& value)
{
    using Value = ValueOf<T>;
    Buffer buffer{.count = 1, .element_size = sizeof(Value), .type = data_type_of<Value>()};
    const void* first = nullptr;
    if constexpr (Strided<T>) {
        const auto view = view_of(value);
        first = view.data();
        buffer.count = view.size();
        if (!view.layout().geometry().is_contiguous)
            buffer.layout = view.layout();
    } else if constexpr (Contiguous<T>) {
        first = std::ranges::data(value);
        buffer.count = std::ranges::size(value);
    } else {
        first = std::addressof(value);
    }
    buffer.data = const_cast<void*>(first);
    return buffer;
}

template <class T>
Buffer buffer_that_owns(T value)
{
    auto storage = std::make_shared<T>(std::move(value));
    Buffer buffer = buffer_of(*storage);
    buffer.storage = std::move(storage);
    return buffer;
}

// A temporary is taken over, and what is not flat is serialized now.
template <class T>
Buffer source_of(T&& value)
{
    if constexpr (!Flat<T>)
        return buffer_that_owns(serialize(value));
    else if constexpr (std::is_lvalue_reference_v<T> || Borrowed<std::remove_cvref_t<T>>)
        return buffer_of(value);
    else
        return buffer_that_owns(std::forward<T>(value));
}

template <Flat T>
Target target_of(T& value, std::shared_ptr<void> storage = {})
{
    Target target{buffer_of(value)};
    target.buffer.storage = std::move(storage);
    if constexpr (Resizable<T>) {
        target.resize = [&value](std::size_t count) -> void* {
            value.resize(count);
            return std::ranges::data(value);
        };
    }
    return target;
}

// What a closure captures of an argument: a copy of a view, and the address of all else.
template <class T>
auto handle_to(T& value)
{
    if constexpr (Borrowed<T>)
        return std::optional{value};
    else
        return std::addressof(value);
}

// Throws what is being handled again, as an Error that names the rank whose bytes caused it.
[[noreturn]] void blame_bytes_of(int rank);

template <class T>
T unpack(std::string_view bytes, int sender)
{
    try {
        return deserialize<T>(bytes);
    } catch (...) {
        blame_bytes_of(sender);
    }
}

// A target, and what is left to do once it is filled.
struct ReceiveTarget {
    Target target;
    std::function<void()> unpack{};
};

// `sender` is asked once the bytes have come.
template <class T, std::invocable Sender>
ReceiveTarget receive_target_for(T& value, const Sender& sender)
{
    if constexpr (Flat<T>) {
        return {target_of(value)};
    } else {
        auto bytes = std::make_shared<std::string>();
        return {target_of(*bytes, bytes), [bytes, sender, handle = handle_to(value)]() mutable {
                    try {
                        deserialize_into(*handle, *bytes);
                    } catch (...) {
                        blame_bytes_of(sender());
                    }
                }};
    }
}

// One byte string from each rank.
struct GatheredBytes {
    static Target target_in(const std::shared_ptr<GatheredBytes>& gathered)
    {
        Target target = target_of(gathered->bytes, gathered);
        target.starts = &gathered->starts;
        return target;
    }

    std::string_view part(std::size_t rank) const
    {
        return {bytes.data() + starts[rank], starts[rank + 1] - starts[rank]};
    }

    template <class T>
    std::vector<T> unpack() const
    {
        std::vector<T> values;
        for (std::size_t rank = 0; rank + 1 < starts.size(); ++rank)
            values.push_back(detail::unpack<T>(part(rank), static_cast<int>(rank)));
        return values;
    }

    std::string bytes;
    std::vector<std::size_t> starts;
};

template <class Combine, class T>
void combine_into(Combine& combine, T& value, const T& operand)
{
    if constexpr (std::is_void_v<std::invoke_result_t<Combine&, T&, const T&>>) {
        static_assert(!std::is_invocable_v<Combine&, T, const T&>,
                      "a reducer that returns nothing must take its first argument as T& or auto&");
        combine(value, operand);
    } else {
        value = combine(value, operand);
    }
}

// The caller's own, which the fabric calls where an exception cannot pass.
class Reducer {
public:
    explicit Reducer(bool may_throw) : may_throw{may_throw} {}
    virtual ~Reducer() = default;

    virtual void reduce(void* values, const void* operands, std::size_t count) = 0;

    const bool may_throw;
};

template <class T, class Combine>
class ReducerOf final : public Reducer {
    static_assert(alignof(T) <= 16, "the fabric aligns elements to at most 16 bytes");

public:
    explicit ReducerOf(Combine combine)
        : Reducer{!std::is_nothrow_invocable_v<Combine&, T&, const T&>}, combine_{
                                                                             std::move(combine)}
    {}

    void reduce(void* values, const void* operands, std::size_t count) override
    {
        for (std::size_t index = 0; index < count; ++index)
            combine_into(combine_, static_cast<T*>(values)[index],
                         static_cast<const T*>(operands)[index]);
    }

private:
    Combine combine_;
};

[[noreturn]] void refuse_share(int rank, std::size_t count, std::size_t own_count);

// Reduces elements that are not plain, from every rank's, in the order of ranks.
template <class T, class Combine>
void fold_into(T& values, Combine& combine, const GatheredBytes& gathered)
{
    using Value = ValueOf<T>;
    constexpr bool is_array = Strided<T> || Contiguous<T>;
    auto shares = gathered.unpack<std::conditional_t<is_array, std::vector<Value>, Value>>();
    for (std::size_t rank = 0; rank < shares.size(); ++rank) {
        if (element_count(shares[rank]) != element_count(values))
            refuse_share(static_cast<int>(rank), element_count(shares[rank]),
                         element_count(values));
    }
    for (std::size_t rank = 0; rank < shares.size(); ++rank) {
        Value* operand = nullptr;
        if constexpr (is_array)
            operand = shares[rank].data();
        else
            operand = &shares[rank];
        try {
            for_each_element(values, [&](Value& value) {
                if (rank == 0)
                    value = std::move(*operand++);
                else
                    combine_into(combine, value, *operand++);
            });
        } catch (...) {
            blame_callback("reducer");
        }
    }
}

} // namespace detail
} // namespace v1
} // namespace weft
