// An engine, and the application above it: starts operations, and checks that each ends once.
#pragma once

#include <rdma/fi_domain.h>

#include <deque>

#include "engine/engine.h"
#include "fuzz/guarded.h"

namespace weft::fuzz {

// Every source of data holds the first, and every place for data starts with the second.
inline constexpr std::byte sent_byte{0x5e};
inline constexpr std::byte blank_byte{0xb1};

struct Operation {
    Operation(std::size_t source_size, std::size_t result_size, std::size_t piece_count)
        : source(source_size, piece_count, sent_byte), result(result_size, piece_count, blank_byte)
    {}

    Guarded source;
    Guarded result;
    bool is_multiple = false;
    bool must_succeed = false; // and fill its result
    bool has_ended = false;
};

struct Exposed {
    Exposed(std::size_t size, std::size_t piece_count, std::uint64_t rights)
        : memory(size, piece_count, sent_byte), region(memory.view(), 0, rights)
    {}

    Guarded memory;
    Region region;
};

class Application {
public:
    static constexpr std::uint64_t writable_key = 1;
    static constexpr std::uint64_t read_only_key = 2;

    explicit Application(std::size_t unexpected_max) : engine(ready_list, unexpected_max, 0)
    {
        engine.report_to(&completions_, &completions_);
        engine.target().expose(regions_, FI_REMOTE_READ | FI_REMOTE_WRITE);
        regions_.add(writable_key, writable_.region);
        regions_.add(read_only_key, read_only_.region);
    }

    Peer& connect(const LinkTraits& link)
    {
        Peer& peer = peers_.emplace_back(engine.outbox_blocks(), engine.no_link());
        engine.on_connected(peer, link, counters);
        return peer;
    }

    Operation& receive(const Pattern& pattern, std::uint64_t flags, std::size_t size,
                       std::size_t piece_count)
    {
        const bool is_multiple = flags & FI_MULTI_RECV;
        Operation& operation = operations_.emplace_back(0, size, is_multiple ? 1 : piece_count);
        operation.is_multiple = is_multiple;
        const ReceiveRequest request{operation.result.view(), pattern, flags | FI_COMPLETION,
                                     &operation};
        if (is_multiple)
            engine.receiver().post_multiple(request, 16);
        else
            engine.receiver().post(request);
        return operation;
    }

    Operation& send(Peer& peer, std::uint64_t flags, std::size_t size, std::size_t piece_count)
    {
        Operation& operation = operations_.emplace_back(size, 0, piece_count);
        const SendRequest request{operation.source.view(), 0, 0, flags | FI_COMPLETION, &operation};
        operation.has_ended = engine.dispatcher().submit(peer, request) != 0;
        return operation;
    }

    // An atomic adds bytes.
    Operation& access(Peer& peer, std::uint64_t flags, const Range& range, std::size_t piece_count)
    {
        const bool has_source = flags & (FI_ATOMIC | FI_WRITE);
        Operation& operation = operations_.emplace_back(
            has_source ? range.size : 0, flags & FI_READ ? range.size : 0, piece_count);
        const RmaRequest request{.source = operation.source.view(),
                                 .result = operation.result.view(),
                                 .ranges = {&range, 1},
                                 .flags = flags | FI_COMPLETION,
                                 .context = &operation,
                                 .datatype = FI_UINT8,
                                 .op = FI_SUM};
        operation.has_ended = engine.dispatcher().submit(peer, request) != 0;
        return operation;
    }

    void close_writable_region()
    {
        if (!std::exchange(has_writable_, false))
            return;
        regions_.remove(writable_key);
        engine.target().revoke(writable_key, writable_.region);
        writable_.memory.check_guards_and_free();
    }

    void read_completions()
    {
        while (completions_.unread() > 0 || completions_.has_failure()) {
            const std::optional<Failure> failure = completions_.pop_failure();
            const fi_cq_tagged_entry entry = failure ? failure->entry : completions_.pop().entry;
            if (!entry.op_context)
                continue; // A peer's completion data, or messages that never left.
            Operation& operation = *static_cast<Operation*>(entry.op_context);
            CHECK(!operation.has_ended);
            if (operation.must_succeed)
                CHECK(!failure && operation.result.holds_only(sent_byte));
            if (entry.flags & FI_RECV)
                CHECK_LE(entry.len, operation.result.view().size);
            operation.has_ended = !operation.is_multiple || (entry.flags & FI_MULTI_RECV);
            if (operation.has_ended)
                release(operation);
        }
    }

    void check_those_that_must_have_succeeded()
    {
        read_completions();
        for (const Operation& operation : operations_)
            CHECK(operation.has_ended || !operation.must_succeed);
    }

    void check_all_end_once_receives_are_cancelled()
    {
        for (const Operation& operation : operations_) {
            if (!operation.has_ended)
                engine.receiver().cancel(&operation);
        }
        read_completions();
        for (const Operation& operation : operations_)
            CHECK(operation.has_ended);
    }

    void close()
    {
        engine.close();
        for (Peer& peer : peers_)
            engine.take_leave(peer);
    }

    // Must come before the destructor.
    void leave_and_check_memory()
    {
        engine.close();
        for (Peer& peer : peers_)
            engine.abandon(peer);
        CHECK(!engine.expects_input() && !engine.has_deferred_output() && ready_list.empty());
        CHECK_EQ(engine.sender().records_in_use() + engine.outbox_blocks().in_use(), 0);
        for (Operation& operation : operations_)
            release(operation);
        close_writable_region();
        CHECK(read_only_.memory.holds_only(sent_byte));
        read_only_.memory.check_guards_and_free();
    }

    LinkCounters counters{};
    ReadyList ready_list;
    Engine engine;

private:
    static constexpr std::size_t region_size = snapshot_max + 64; // enough for a long read

    static void release(Operation& operation)
    {
        CHECK(operation.source.holds_only(sent_byte));
        operation.source.check_guards_and_free();
        operation.result.check_guards_and_free();
    }

    Completions completions_;
    RegionTable regions_;
    Exposed writable_{region_size, 2, FI_REMOTE_READ | FI_REMOTE_WRITE};
    Exposed read_only_{region_size, 3, FI_REMOTE_READ};
    bool has_writable_ = true;
    std::deque<Operation> operations_;
    std::deque<Peer> peers_;
};

} // namespace weft::fuzz
