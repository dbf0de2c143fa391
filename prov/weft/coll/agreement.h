// How every operation starts: an allreduce whose pattern depends on nothing but the group. So
// members that disagree on anything still meet, and all of them find out.
#pragma once

#include "coll/image.h"
#include "coll/post.h"
#include "coll/scratch.h"
#include "coll/signature.h"

namespace weft::coll {

// A member sends its image as it stands, and then takes in another's.
struct Step {
    enum class Intake : std::uint8_t { none, after_own, before_own, in_place_of_own };

    Rank partner;
    bool sends;
    Intake intake;
};

// Up a tree within each host, recursive doubling between the hosts, and back down. Both sides of an
// exchange combine in the same order, so all get the same bits.
std::vector<Step> plan_agreement(const Roster& roster);

class Operation;

// All of a small operation's time goes here, so it has no lane and no coroutine.
class Agreement final : public Chore {
public:
    explicit Agreement(Operation& operation) : operation_(operation) {}

    // If this throws, nothing has been sent. Otherwise the agreement calls the operation back once,
    // with no message under way.
    void start();

    // ---- Once it has ended, unless the operation is doomed.
    // Returns whether that was all of the operation. Throws if the members disagree.
    bool conclude() const
    {
        if (is_in_conflict_) [[unlikely]]
            throw_conflict();
        image_.deliver(own_);
        return image_.holds_the_data();
    }

    void add_awaited(std::vector<Peer*>& peers) const;

    void run() override;

private:
    struct Conflict {
        std::array<Signature, 2> signatures;
        std::array<Rank, 2> ranks;
    };

    struct Leg final : CompletionHandler {
        explicit Leg(Agreement& of) : agreement(of) {}
        void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept override;

        Agreement& agreement;
        Peer* peer = nullptr; // while it is under way
        // A member does not know what to expect, and may get only the start.
        std::uint64_t data = 0;
        std::size_t whole_size = 0;
    };

    // A message is a signature's brief and then an image or a conflict, which starts a cache line.
    static iovec message_at(std::byte* image, std::size_t size)
    {
        return {image - sizeof(Signature::Brief), sizeof(Signature::Brief) + size};
    }

    bool is_at_rest() const { return !outgoing_.peer && !incoming_.peer; }
    // Returns whether it has ended.
    bool advance() noexcept;
    void begin(const Step& step);
    void hand_over(Leg& leg, Peer& peer, Tag tag, iovec piece);
    void take_in(const Step& step);
    void declare(const Conflict& conflict);
    [[noreturn]] void throw_conflict() const;

    Operation& operation_;
    Image image_;
    Signature signature_{};
    const Step* next_step_ = nullptr;
    bool has_heard_ = false;
    bool is_awaiting_ = false;
    bool is_in_conflict_ = false;
    Leg outgoing_{*this};
    Leg incoming_{*this};
    Scratch memory_;
    std::byte* own_ = nullptr;
    std::byte* heard_ = nullptr;
};

} // namespace weft::coll
