#include "backlog.h"

#include "cli/units.h"
#include "payload.h"

namespace weft::bench {
namespace {

constexpr std::size_t entry_bytes = 8;

// A provider that refuses a receive for this long has reached its limit.
constexpr auto patience = std::chrono::seconds(1);

// One for each entry, one to receive the handshake, and one to send with.
std::size_t transfer_count(const Turn& turn)
{
    return turn.depth + 2;
}

} // namespace

std::size_t Backlog::memory_for(const Turn& turn)
{
    return round_up(transfer_count(turn) * sizeof(Transfer), page_bytes) +
           round_up(transfer_count(turn) * entry_bytes, page_bytes);
}

Backlog::Backlog(Endpoint& endpoint, const Turn& turn, Tag first_tag)
    : endpoint_(endpoint), queue_(turn.queue), depth_(turn.depth), seed_(turn.seed),
      first_tag_(first_tag)
{
    const auto transfers = endpoint.arena().take<Transfer>(transfer_count(turn));
    const auto bytes =
        endpoint.arena().as_given(endpoint.arena().take<std::byte>(transfers.size() * entry_bytes));
    for (std::size_t index = 0; index < transfers.size(); ++index)
        transfers[index].add_part(bytes.subspan(index * entry_bytes, entry_bytes));
    receives_ = transfers.first(transfers.size() - 1);
    outgoing_ = &transfers.back();

    if (queue_ == Queue::posted)
        post_receives();
    else if (queue_ == Queue::unexpected)
        send_messages();
    await_partner();
}

void Backlog::drain()
{
    if (queue_ == Queue::posted)
        send_messages();
    for (std::size_t index = 0; index < depth_; ++index) {
        if (queue_ == Queue::unexpected)
            endpoint_.receive(poisoned(index), first_tag_ + index);
        await_and_verify(index);
    }
}

void Backlog::post_receives()
{
    for (std::size_t index = 0; index < depth_; ++index) {
        try {
            const auto deadline = Clock::now() + patience;
            while (!endpoint_.try_receive(poisoned(index), first_tag_ + index)) {
                if (Clock::now() > deadline)
                    throw Failure("the provider takes no more");
                endpoint_.progress();
            }
        } catch (const Failure& failure) {
            throw failure.about("after " + std::to_string(index) + " receives");
        }
    }
}

void Backlog::send_messages()
{
    for (std::size_t index = 0; index < depth_; ++index)
        send(index);
}

// Sends stay in order, so the partner's handshake arrives behind all its unexpected messages.
void Backlog::await_partner()
{
    endpoint_.receive(poisoned(depth_), first_tag_ + depth_);
    send(depth_);
    await_and_verify(depth_);
}

void Backlog::send(std::size_t index)
{
    endpoint_.arena().write(outgoing_->part(0),
                            [&](auto bytes) { write_payload(bytes, derive_seed(seed_, index)); });
    endpoint_.send(*outgoing_, first_tag_ + index);
    endpoint_.await(*outgoing_);
}

Transfer& Backlog::poisoned(std::size_t index)
{
    endpoint_.arena().write(receives_[index].part(0),
                            [&](auto bytes) { poison_payload(bytes, derive_seed(seed_, index)); });
    return receives_[index];
}

void Backlog::await_and_verify(std::size_t index)
{
    endpoint_.await_received(receives_[index]);
    endpoint_.arena().read(receives_[index].part(0), [&](auto bytes) {
        verify_payload(bytes, derive_seed(seed_, index), "queued message");
    });
}

} // namespace weft::bench
