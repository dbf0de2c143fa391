// The processes of a job, and what they do together.
#pragma once

#include <weft/group/buffers.h>
#include <weft/group/future.h>
#include <weft/group/store.h>

namespace weft::runtime {
class Communicator;
}

namespace weft {
inline namespace v1 {

struct GroupOptions {
    // How long joining waits for the other ranks.
    std::chrono::milliseconds timeout = std::chrono::minutes{5};
    // The most that this rank makes room for on the word of one other.
    std::size_t max_bytes = std::size_t{1} << 30;
    // At rank 0, takes what ranks print. It must not call the group. By default that goes to
    // stderr.
    std::function<void(int rank, std::string_view text)> print{};
};

// Fills `all` with every rank's `own`, in the order of ranks, as MPI_Allgather does.
using Allgather = std::function<void(std::span<const std::byte> own, std::span<std::byte> all)>;

// Every rank's slice, end to end.
template <class T>
struct Slices {
    std::span<const T> operator[](std::size_t rank) const
    {
        return {values.data() + starts[rank], starts[rank + 1] - starts[rank]};
    }

    std::vector<T> values;
    std::vector<std::size_t> starts; // of each rank's slice, and then the end
};

// An Op, or a commutative and associative callable: T(T, T), or void(T&, T).
template <class Combine, class T>
concept ReductionOf = (std::same_as<Combine, Op> && Number<detail::ValueOf<T>>) ||
                      std::invocable<Combine&, detail::ValueOf<T>&, const detail::ValueOf<T>&>;

// Plain elements that can be written, of the same type as those of Source.
template <class Result, class Source>
concept ResultFor = Receivable<Result> && detail::Flat<Result> &&
    std::same_as<detail::ValueOf<Result>, detail::ValueOf<Source>>;

// Any thread may call. All ranks must start the collective operations in the same order.
class Group {
public:
    // By RANK and WORLD_SIZE if they are set, or else under a PMIx launcher, or else alone.
    static Group join(const GroupOptions& options = {});
    // Through a tracker in rank 0, at "host:port". Beyond loopback that needs FI_WEFT_KEY.
    static Group join(std::string_view tracker, int rank, int size,
                      const GroupOptions& options = {});
    // Inside a program whose processes already talk.
    static Group join(int rank, int size, const Allgather& allgather,
                      const GroupOptions& options = {});
    // Through a store, whose readers learn nothing that would let them in.
    static Group join(int rank, int size, Store& store, const GroupOptions& options = {});
    static Group alone(const GroupOptions& options = {});

    Group(Group&&) noexcept;
    Group& operator=(Group&&) noexcept;
    ~Group();

    int rank() const;
    int size() const;
    // Whether this rank may pass spans and views of arrays on a CUDA device.
    bool has_device_memory() const;

    // Throws what any operation would, if the group has failed or is closed.
    void throw_if_failed() const;

    // The ranks of one colour, ordered by key and then by rank. It stands on its own.
    Group split(int colour, int key = 0);
    // The ranks that are alive and call this, in their old order. It ends this group for all.
    Group survivors();

    // Leaves the group, as the destructor does. Operations that are under way fail.
    void close();

    // Returns once rank 0 has it.
    void print(std::string_view text);

    // ---- Blocking

    void barrier() { start_barrier().get(); }

    // In place. `prepare` fills the values first, unless the group is known to have failed.
    template <Receivable T, ReductionOf<T> Combine = Op, std::invocable Prepare = void (*)()>
    void allreduce(
        T&& values, Combine combine = Op::sum, Prepare prepare = [] {})
    {
        throw_if_failed();
        prepare();
        start_allreduce(values, std::move(combine)).get();
    }

    // In place at the root. Other ranks' values stay as they are.
    template <Receivable T, ReductionOf<T> Combine = Op>
    void reduce(T&& values, int root, Combine combine = Op::sum)
    {
        start_reduce(values, root, std::move(combine)).get();
    }

    // What can be resized takes the root's size.
    template <Receivable T>
    void broadcast(T&& value, int root)
    {
        start_broadcast(value, root).get();
    }

    // One for each rank at the root, and none elsewhere.
    template <Sendable T>
    std::vector<Owned<T>> gather(const T& value, int root)
    {
        return start_gather(value, root).get();
    }

    template <Sendable T>
    std::vector<Owned<T>> allgather(const T& value)
    {
        return start_allgather(value).get();
    }

    template <detail::Flat T>
    Slices<detail::ValueOf<T>> allgather_slices(const T& slice)
    {
        return start_allgather_slices(slice).get();
    }

    // Takes one value for each rank, and gives one from each.
    template <std::ranges::forward_range Values>
    auto alltoall(const Values& values)
    {
        return start_alltoall(values).get();
    }

    // In these five, `all` has a block for each rank, and `own` is one block. The caller gives the
    // room, so no sizes travel first. Where there is a root, only its `all` is used.
    template <Sendable Own, ResultFor<Own> All>
    void allgather_into(const Own& own, All&& all)
    {
        start_allgather_into(own, all).get();
    }

    template <Sendable Own, ResultFor<Own> All>
    void gather_into(const Own& own, All&& all, int root)
    {
        start_gather_into(own, all, root).get();
    }

    template <Sendable All, ResultFor<All> Own>
    void scatter(const All& all, Own&& own, int root)
    {
        start_scatter(all, own, root).get();
    }

    template <Sendable All, ResultFor<All> Own>
    void reduce_scatter(const All& all, Own&& own, Op op = Op::sum, Counts counts = {})
    {
        start_reduce_scatter(all, own, op, std::move(counts)).get();
    }

    template <Sendable All, ResultFor<All> Result>
    void alltoall_into(const All& all, Result&& result, Counts counts = {},
                       Counts result_counts = {})
    {
        start_alltoall_into(all, result, std::move(counts), std::move(result_counts)).get();
    }

    // Returns once the value can be changed. Above 64 KiB that needs the receive to have started.
    template <Sendable T>
    void send(const T& value, int to, int tag = 0)
    {
        start_send(value, to, tag).get();
    }

    template <Receivable T>
    void receive(T&& value, int from, int tag = 0)
    {
        start_receive(value, from, tag).get();
    }

    template <Sendable T>
    T receive(int from, int tag = 0)
    {
        return start_receive<T>(from, tag).get();
    }

    // Returns the sender.
    template <Receivable T>
    int receive_any(T&& value, int tag = 0)
    {
        return start_receive_any(value, tag).get();
    }

    // ---- Non-blocking. An argument must last until the future has ended, unless it is a
    // temporary.

    Future<> start_barrier();

    template <Receivable T, ReductionOf<T> Combine = Op>
    Future<> start_allreduce(T&& values, Combine combine = Op::sum)
    {
        return start_reduction(values, std::nullopt, std::move(combine));
    }

    template <Receivable T, ReductionOf<T> Combine = Op>
    Future<> start_reduce(T&& values, int root, Combine combine = Op::sum)
    {
        return start_reduction(values, root, std::move(combine));
    }

    template <Receivable T>
    Future<> start_broadcast(T&& value, int root)
    {
        if (root == rank()) {
            detail::Target source{detail::source_of(value)};
            // Receivers of this type expect to be told the size.
            if constexpr (!detail::Flat<T> || detail::Resizable<std::remove_reference_t<T>>)
                source.resize = [data = source.buffer.data](std::size_t) { return data; };
            return Future<>{request_broadcast(std::move(source), root)};
        }
        auto [target, unpack] = detail::receive_target_for(value, [root] { return root; });
        return Future<>{request_broadcast(std::move(target), root), std::move(unpack)};
    }

    template <Sendable T>
    Future<std::vector<Owned<T>>> start_gather(T&& value, int root)
    {
        return start_gathering<Owned<T>>(detail::source_of(std::forward<T>(value)), root);
    }

    template <Sendable T>
    Future<std::vector<Owned<T>>> start_allgather(T&& value)
    {
        return start_gathering<Owned<T>>(detail::source_of(std::forward<T>(value)), std::nullopt);
    }

    template <detail::Flat T>
    Future<Slices<detail::ValueOf<T>>> start_allgather_slices(T&& slice)
    {
        using Value = detail::ValueOf<T>;
        auto slices = std::make_shared<Slices<Value>>();
        detail::Target target = detail::target_of(slices->values, slices);
        target.starts = &slices->starts;
        return Future<Slices<Value>>{request_gather(detail::source_of(std::forward<T>(slice)),
                                                    std::move(target), std::nullopt),
                                     [slices] {
                                         for (std::size_t& start : slices->starts)
                                             start /= sizeof(Value);
                                         return std::move(*slices);
                                     }};
    }

    // The values are copied before it returns.
    template <std::ranges::forward_range Values, Sendable T = std::ranges::range_value_t<Values>>
    Future<std::vector<Owned<T>>> start_alltoall(const Values& values)
    {
        std::string bytes;
        std::vector<std::size_t> sizes;
        for (const T& value : values) {
            const std::string part = detail::serialize(value);
            bytes += part;
            sizes.push_back(part.size());
        }
        detail::Buffer source = detail::buffer_that_owns(std::move(bytes));
        source.type = data_type_of<detail::ValueOf<T>>();
        auto gathered = std::make_shared<detail::GatheredBytes>();
        return Future<std::vector<Owned<T>>>{
            request_alltoall(std::move(source), std::move(sizes),
                             detail::GatheredBytes::target_in(gathered)),
            [gathered] { return gathered->unpack<Owned<T>>(); }};
    }

    template <Sendable Own, ResultFor<Own> All>
    Future<> start_allgather_into(Own&& own, All&& all)
    {
        return start_blocks(
            {Kind::allgather, detail::source_of(std::forward<Own>(own)), detail::buffer_of(all)});
    }

    template <Sendable Own, ResultFor<Own> All>
    Future<> start_gather_into(Own&& own, All&& all, int root)
    {
        return start_blocks({Kind::gather, detail::source_of(std::forward<Own>(own)),
                             detail::buffer_of(all), root});
    }

    template <Sendable All, ResultFor<All> Own>
    Future<> start_scatter(All&& all, Own&& own, int root)
    {
        return start_blocks({Kind::scatter, detail::source_of(std::forward<All>(all)),
                             detail::buffer_of(own), root});
    }

    template <Sendable All, ResultFor<All> Own>
    Future<> start_reduce_scatter(All&& all, Own&& own, Op op = Op::sum, Counts counts = {})
    {
        return start_blocks({Kind::reduce_scatter, detail::source_of(std::forward<All>(all)),
                             detail::buffer_of(own), std::nullopt, op, std::move(counts)});
    }

    template <Sendable All, ResultFor<All> Result>
    Future<> start_alltoall_into(All&& all, Result&& result, Counts counts = {},
                                 Counts result_counts = {})
    {
        return start_blocks({Kind::alltoall, detail::source_of(std::forward<All>(all)),
                             detail::buffer_of(result), std::nullopt, Op::sum, std::move(counts),
                             std::move(result_counts)});
    }

    template <Sendable T>
    Future<> start_send(T&& value, int to, int tag = 0)
    {
        return Future<>{request_send(detail::source_of(std::forward<T>(value)), to, tag)};
    }

    template <Receivable T>
    Future<> start_receive(T&& value, int from, int tag = 0)
    {
        auto [target, unpack] = detail::receive_target_for(value, [from] { return from; });
        return Future<>{request_receive(std::move(target), from, tag), std::move(unpack)};
    }

    template <Sendable T>
    requires std::same_as<T, Owned<T>> Future<T> start_receive(int from, int tag = 0)
    {
        if constexpr (detail::Flat<T>) {
            auto value = std::make_shared<T>();
            return Future<T>{request_receive(detail::target_of(*value, value), from, tag),
                             [value] { return std::move(*value); }};
        } else {
            auto bytes = std::make_shared<std::string>();
            return Future<T>{request_receive(detail::target_of(*bytes, bytes), from, tag),
                             [bytes, from] { return detail::unpack<T>(*bytes, from); }};
        }
    }

    template <Receivable T>
    Future<int> start_receive_any(T&& value, int tag = 0)
    {
        auto sender = std::make_shared<int>();
        auto [target, unpack] = detail::receive_target_for(value, [sender] { return *sender; });
        return Future<int>{request_receive_any(std::move(target), sender, tag),
                           [sender, unpack = std::move(unpack)] {
                               if (unpack)
                                   unpack();
                               return *sender;
                           }};
    }

private:
    friend class Tensors;
    using Kind = detail::Blocks::Kind;
    using Root = std::optional<int>; // Empty: every rank gets the result.

    explicit Group(std::unique_ptr<runtime::Communicator> comm);

    template <class T>
    Future<std::vector<T>> start_gathering(detail::Buffer source, Root root)
    {
        auto gathered = std::make_shared<detail::GatheredBytes>();
        return Future<std::vector<T>>{
            request_gather(std::move(source), detail::GatheredBytes::target_in(gathered), root),
            [gathered] { return gathered->unpack<T>(); }};
    }

    template <class T, class Combine>
    Future<> start_reduction(T& values, Root root, Combine combine)
    {
        if constexpr (std::same_as<Combine, Op>) {
            return Future<>{request_reduction(detail::buffer_of(values), combine, root)};
        } else if constexpr (detail::Flat<T>) {
            using Reducer = detail::ReducerOf<detail::ValueOf<T>, Combine>;
            return Future<>{request_reduction(detail::buffer_of(values),
                                              std::make_shared<Reducer>(std::move(combine)), root)};
        } else {
            auto gathered = std::make_shared<detail::GatheredBytes>();
            return Future<>{request_gather(detail::source_of(values),
                                           detail::GatheredBytes::target_in(gathered), root),
                            [gathered, combine, handle = detail::handle_to(values)]() mutable {
                                detail::fold_into(*handle, combine, *gathered);
                            }};
        }
    }

    runtime::Communicator& comm() const;
    detail::Request request_reduction(detail::Buffer values, Op op, Root root);
    detail::Request request_reduction(detail::Buffer values,
                                      std::shared_ptr<detail::Reducer> reducer, Root root);
    detail::Request request_broadcast(detail::Target value, int root);
    detail::Request request_gather(detail::Buffer source, detail::Target target, Root root);
    detail::Request request_alltoall(detail::Buffer source, std::vector<std::size_t> sizes,
                                     detail::Target target);
    Future<> start_blocks(detail::Blocks blocks);
    detail::Request request_send(detail::Buffer source, int to, int tag);
    detail::Request request_receive(detail::Target target, int from, int tag);
    detail::Request request_receive_any(detail::Target target, std::shared_ptr<int> sender,
                                        int tag);

    std::unique_ptr<runtime::Communicator> comm_;
};

} // namespace v1
} // namespace weft
