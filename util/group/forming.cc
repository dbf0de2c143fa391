#include "forming.h"

#include "bounds.h"
#include "collectives.h"
#include "text.h"
#include "tracker.h"

namespace weft::runtime {

namespace {

// Its layout stays the same in every version.
struct Card {
    std::uint32_t version = protocol_version;
    std::uint32_t has_endpoint = 0;
    std::int32_t rank = 0;
    std::int32_t size = 0;
    std::int32_t colour = 0;
    std::int32_t key = 0;
    Name name{};
};

void check_card(const Card& card, int place, int size)
{
    const auto refuse = [&](Cause cause, const auto&... parts) {
        throw Error(cause, concat("rank ", place, parts...), {place});
    };
    if (card.version != protocol_version)
        refuse(Cause::mismatch, " speaks version ", card.version,
               " of the group protocol, and this one ", protocol_version,
               "; or the allgather has not delivered its bytes");
    if (card.rank != place || card.size != size)
        refuse(Cause::mismatch, " of ", size, " has joined as rank ", card.rank, " of ", card.size);
    if (!card.has_endpoint)
        refuse(Cause::system, " could not open an endpoint");
}

// A rank that cannot open an endpoint still takes part, so that the others do not wait for it.
std::unique_ptr<Member> form(const Allgather& allgather, Card own, const GroupOptions& options)
{
    std::unique_ptr<Member> member;
    std::exception_ptr error;
    try {
        member = std::make_unique<Member>(options);
        own.name = member->name();
        own.has_endpoint = 1;
    } catch (...) {
        error = std::current_exception();
    }
    std::vector<Card> cards(static_cast<std::size_t>(own.size), Card{.version = 0});
    allgather(std::as_bytes(std::span{&own, 1}), std::as_writable_bytes(std::span{cards}));
    if (error)
        std::rethrow_exception(error);
    for (int place = 0; place < own.size; ++place)
        check_card(cards[place], place, own.size);
    if (cards[own.rank].name != own.name)
        throw Error(Cause::duplicate, concat("another process has joined as rank ", own.rank),
                    {own.rank});

    std::erase_if(cards, [&](const Card& card) { return card.colour != own.colour; });
    std::ranges::stable_sort(cards, {}, &Card::key);
    std::vector<Name> names;
    std::ranges::transform(cards, std::back_inserter(names), &Card::name);
    member->join(static_cast<int>(std::ranges::find(names, own.name) - names.begin()), names);
    return member;
}

} // namespace

void check_rank_and_size(int rank, int size)
{
    if (size > most_ranks)
        throw Error(Cause::too_large,
                    concat("a group has at most ", most_ranks, " ranks, not ", size));
    if (rank < 0 || rank >= size)
        throw Error(Cause::invalid, concat("a group of ", size, " has no rank ", rank));
}

std::unique_ptr<Member> form_through(const Allgather& allgather, int rank, int size,
                                     const GroupOptions& options)
{
    check_rank_and_size(rank, size);
    if (!allgather)
        throw Error(Cause::invalid, "the allgather is empty");
    return form(allgather, {.rank = rank, .size = size}, options);
}

std::unique_ptr<Member> form_alone(const GroupOptions& options)
{
    return form_through([](auto own, auto all) { std::ranges::copy(own, all.begin()); }, 0, 1,
                        options);
}

std::unique_ptr<Member> form_at_tracker(const HostAndPort& place, int rank, int size,
                                        const GroupOptions& options)
{
    check_rank_and_size(rank, size);
    if (size == 1)
        return form_alone(options);
    auto member = std::make_unique<Member>(options);
    const auto admission = tracker::Admission::to(place, member->reactor().endpoint());
    const Name own = member->name();
    member->join(rank, rank == 0
                           ? tracker::serve(place, admission, own, size, options.timeout)
                           : tracker::call(place, admission, own, rank, size, options.timeout));
    return member;
}

std::unique_ptr<Member> form_part(Member& whole, int colour, int key, const GroupOptions& options)
{
    const auto allgather = [&](std::span<const std::byte> own, std::span<std::byte> all) {
        fi_weft_collective call = call_on_bytes(FI_ALLGATHER, own.size());
        call.buf = own.data();
        call.result = all.data();
        whole.start_in_turn([&] { return whole.collective(call); }).finish();
    };
    return form(allgather,
                {.rank = whole.rank(), .size = whole.size(), .colour = colour, .key = key},
                options);
}

} // namespace weft::runtime
