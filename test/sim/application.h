// A random application on every node of a network. It makes each call on the engine and on the
// model, and checks every completion and every byte against the model.
#pragma once

#include "sim/model.h"

namespace weft::sim {

// Bytes in separate allocations, so that ASan sees an overrun or a late access.
class ScatteredBytes {
public:
    ScatteredBytes(Random& random, std::size_t size, std::size_t piece_count);

    BufferView view() const { return {pieces_, size_}; }
    std::vector<std::byte> contents() const;
    // As an application may once the bytes are its own again.
    void scribble_and_free();

private:
    std::size_t size_;
    std::vector<std::vector<std::byte>> storage_;
    std::vector<iovec> pieces_;
};

class Application {
public:
    Application(Random& random, Network& network);

    void act(Rank rank);
    void send(Rank from, Rank to);
    void check_completions();

    // The rank makes no more calls, and its operations are no longer expected to complete.
    void close(Rank rank);
    // Matches or cancels whatever is left, and checks that everything has then completed.
    void finish();

    std::size_t lost_messages() const { return lost_messages_; }
    // Of the messages so small that they need no credit.
    std::size_t exempt_bytes() const { return exempt_bytes_; }

private:
    struct Sent : ModelMessage {
        Rank to;
        std::uint64_t data;
        std::uint64_t flags;
        std::vector<std::byte> contents;
        ScatteredBytes buffer;
        bool is_complete = false;
    };

    struct Posted : ModelReceive {
        Rank rank;
        ScatteredBytes buffer;
        bool discards = false;
        ModelMessage* claimed = nullptr;
        std::vector<bool> is_reported{}; // for each placement
        bool is_complete = false;
    };

    Posted& make_receive(Rank rank, bool is_tagged, bool is_multiple);
    ReceiveRequest request_for(Posted& posted, std::uint64_t flags);
    void post(Posted& posted);
    void peek(Rank rank);
    void claim(Posted& posted);
    void cancel(Posted& posted);

    void check_entry(const fi_cq_tagged_entry& entry, fi_addr_t source, const Failure* failure);
    void check_send(Sent& sent, const Failure* failure);
    void check_receive(Posted& posted, const fi_cq_tagged_entry& entry, fi_addr_t source,
                       const Failure* failure);
    static void check_envelope(const Sent& sent, const fi_cq_tagged_entry& entry);

    Random& random_;
    Network& network_;
    std::vector<std::uint64_t> masks_;
    std::vector<Model> models_;
    std::vector<bool> is_closed_;
    std::deque<Sent> sent_;
    std::deque<Posted> posted_;
    std::vector<std::deque<Sent*>> in_flight_; // for each pair of ranks
    std::size_t lost_messages_ = 0;
    std::size_t exempt_bytes_ = 0;
};

} // namespace weft::sim
