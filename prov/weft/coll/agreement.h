// The first stage of every collective: a small allreduce that compares the members' signatures. Its
// pattern depends only on the group, so members that disagree still meet, and all of them find out.
//
// It also carries the data of a small collective, as its payload. A collective that only moves data
// starts from zeros, puts its own part in place, and reduces with a bitwise or.
#pragma once

#include "coll/group.h"
#include "coll/signature.h"

namespace weft::coll {

// All of a small collective's time goes here, so it is no coroutine.
class Agreement final : public Round {
public:
    explicit Agreement(RequestBase& request) : Round(request.group.messenger()), request_(request)
    {}

    // If this throws, nothing has been sent. Otherwise it leads to one call of on_agreement_end(),
    // with no message in flight.
    void start();
    void add_awaited(std::vector<Peer*>& peers) const;

    // ---- Once it has ended, unless the request is revoked.

    bool is_agreed() const
    {
        return !has_mismatch_ && (carries_data_ || size_ == 0 || load<std::uint64_t>(own_) == 0);
    }
    Failure disagreement() const;

    // If not, the payload is empty or a checksum, and the data has yet to move.
    bool carries_data() const { return carries_data_; }
    void unpack() const
    {
        if (request_.args.coll == FI_ALLREDUCE)
            request_.args.result.write({own_, size_});
        else
            unpack_any();
    }

private:
    // The lowest and the highest signature that are known, and a member that has each.
    struct Mismatch {
        std::array<Signature, 2> signatures;
        std::array<Rank, 2> ranks;
    };

    // A message is a signature's header, and then a payload or a Mismatch that starts a cache line.
    static iovec message_at(std::byte* payload, std::size_t size)
    {
        return {payload - sizeof(Signature::Header), sizeof(Signature::Header) + size};
    }

    void choose_payload();
    void pack_any() const;
    void unpack_any() const;

    void run() override;
    // Returns whether it has ended.
    bool advance() noexcept;
    void begin(const Step& step);
    void combine(const Step& step);
    void add_mismatch(const Signature& received, Rank partner);
    void on_message_end(const Message& message, const Failure* failure) noexcept override;

    RequestBase& request_;
    Signature signature_{};
    std::size_t size_ = 0; // of the payload
    const Reducer* reducer_ = nullptr;
    bool carries_data_ = false;

    const Step* next_step_ = nullptr;
    const Step* steps_end_ = nullptr;
    const Step* receiving_ = nullptr; // whose message has yet to be combined
    bool has_mismatch_ = false;
    Message outgoing_{*this};
    Message incoming_{*this};
    Scratch memory_;
    std::byte* own_ = nullptr;
    std::byte* received_ = nullptr;
};

} // namespace weft::coll
