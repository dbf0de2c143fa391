// Random sends and receives. Each call is made on the engine and on the model, and every completion
// and every byte is checked against the model.
#pragma once

#include "sim/model.h"
#include "sim/scattered_bytes.h"

namespace weft::sim {

class Messages {
public:
    Messages(Random& random, Network& network);

    // Makes one call. The node's queue must be empty.
    void act(End& end);
    // Returns false if the engine has no room for it.
    bool send(End& end, std::size_t size);
    // The two sides of a flood: a send with that tag, and a receive that waits for it.
    bool send_tagged(End& end, std::size_t size, std::uint64_t tag, std::uint64_t flags = 0);
    void receive_tagged(const End& end, std::uint64_t tag, bool is_directed);
    bool all_are_received() const;
    // Claims or cancels every receive, and posts one for each unexpected message. Returns whether
    // there was anything to do.
    bool wind_down(const std::function<void()>& after_call);

    void on_arrival(const End& end);
    void on_peer_failed(const End& end);
    void on_closed(Rank rank);

    void check_entry(Rank rank, const Completion& completion, const Failure* failure);
    void check_budget(Rank rank) const;
    void check_all_have_ended() const;

    // Whose sender closed before they were matched.
    std::size_t lost_to_closing() const { return lost_to_closing_; }

    // A fence behind a message that is not received soon holds up all else toward its peer.
    bool may_fence = false;

private:
    struct Sent : ModelMessage {
        const End& end;
        std::uint64_t data;
        std::uint64_t flags;
        ByteVector contents;
        ScatteredBytes buffer;
        StreamPosition eager_end = 0;      // if it went straight into the stream
        std::uint64_t accesses_before = 0; // which have to take effect first
        bool is_complete = false;
        bool is_received = false; // as far as its receiver will ever hear
    };

    struct Posted : ModelReceive {
        Rank rank;
        ScatteredBytes buffer;
        bool discards = false;
        ModelMessage* claimed = nullptr;
        std::vector<bool> is_reported{}; // for each placement
        bool is_complete = false;
    };

    bool send(End& end, std::size_t size, std::uint64_t tag, std::uint64_t flags);
    Posted& make_receive(const End& end, bool is_tagged, bool is_multiple);
    ReceiveRequest request_for(Posted& posted, std::uint64_t flags);
    void post(Posted& posted);
    void peek(const End& end);
    void claim_or_cancel(Posted& posted);

    void check_send(Sent& sent, const Failure* failure) const;
    void check_earlier(const Sent& sent, const std::function<bool(const Sent&)>& holds) const;
    void check_receive(Posted& posted, const Completion& completion, const Failure* failure);
    static void check_payload(const Posted& posted, const ModelReceive::Placement& placement,
                              const fi_cq_tagged_entry& entry, const Failure* failure);
    static void check_envelope(const Sent& sent, const fi_cq_tagged_entry& entry);

    Random& random_;
    Network& network_;
    std::vector<std::uint64_t> masks_;
    std::vector<Model> models_;
    std::deque<Sent> sent_;
    std::deque<Posted> posted_;
    std::vector<std::list<Sent*>> in_flight_; // from each end
    std::size_t wound_down_ = 0;              // of `posted_`
    std::size_t lost_to_closing_ = 0;
};

} // namespace weft::sim
