#include "notices.h"

#include "blame.h"
#include "bounds.h"
#include "posting.h"
#include "text.h"

#include <cstdio>

namespace weft::runtime {

namespace {

// Followed by the text.
struct FailureHeader {
    std::int32_t cause;
    std::int32_t rank; // -1 for none
};

constexpr std::size_t longest_failure_text = 2000;

} // namespace

void print_to(const GroupOptions& options, int rank, std::string_view text) noexcept
try {
    if (options.print) {
        // Subgroups share the sink.
        static std::mutex one_at_a_time;
        const std::lock_guard guard{one_at_a_time};
        options.print(rank, text);
        return;
    }
    std::string lines;
    do {
        const std::string_view line = text.substr(0, text.find('\n'));
        lines += concat("[", rank, "] ", printable(line), "\n");
        text.remove_prefix(std::min(line.size() + 1, text.size()));
    } while (!text.empty());
    std::fputs(lines.c_str(), stderr);
} catch (...) {
    std::fputs("weft: a text could not be printed\n", stderr);
}

Notices::Notices(Member& member) : member_{member}
{
    listen();
    if (member.size() > 1)
        watch((member.rank() + 1) % member.size());
}

void Notices::stop(Reactor::Lock& lock)
{
    is_stopping_ = true;
    if (listening_)
        member_.reactor().cancel(*listening_);
    member_.reactor().wait_until(lock, [this] { return !listening_; });
}

// The CQ data is the sender's rank.
void Notices::post(Transfer& transfer, int to, Kind kind, std::string_view body,
                   std::uint64_t flags)
{
    post_send(member_.reactor(), transfer, {body.data(), body.size()}, static_cast<fi_addr_t>(to),
              Tag::of(Channel::notices, static_cast<std::uint32_t>(kind)).bits,
              static_cast<std::uint64_t>(member_.rank()), flags);
}

Job Notices::listen()
{
    const auto room = std::make_unique_for_overwrite<char[]>(longest_print);
    while (!is_stopping_) {
        Transfer transfer;
        listening_ = &transfer;
        post_receive(member_.reactor(), transfer, {room.get(), longest_print}, FI_ADDR_UNSPEC,
                     Tag::of(Channel::notices).bits, Tag::all_but_channel);
        co_await transfer;
        listening_ = nullptr;
        if (transfer.was_refused || transfer.error == FI_ECANCELED)
            break;
        if (transfer.error != 0 || transfer.entry.data >= static_cast<std::size_t>(member_.size()))
            continue;

        const std::string_view body{room.get(), transfer.entry.len};
        const auto kind = static_cast<Kind>(Tag{transfer.entry.tag}.number());
        if (kind == Kind::print)
            print_to(member_.options(), static_cast<int>(transfer.entry.data), body);
        else if (kind == Kind::failure)
            on_failure(body);
    }
}

Task Notices::print(std::string text)
{
    if (member_.rank() != 0) {
        Transfer transfer;
        post(transfer, 0, Kind::print, text, FI_MATCH_COMPLETE);
        co_await transfer;
        if (transfer.error == 0)
            co_return;
    }
    print_to(member_.options(), member_.rank(), text);
}

// ---- Failure

// Joining has connected the two, so the death of that rank fails this receive, which nothing meets.
Job Notices::watch(int rank)
{
    Transfer transfer;
    post_receive(member_.reactor(), transfer, {}, static_cast<fi_addr_t>(rank), Tag::never_sent);
    co_await transfer;
    if (transfer.error != 0 && transfer.error != FI_ECANCELED && !transfer.was_refused)
        member_.fail(error_of_transfer(transfer.error, transfer.text, rank));
}

// Each rank tells those 1, 2, 4... places on.
void Notices::spread(const Error& failure)
{
    const FailureHeader header{static_cast<std::int32_t>(failure.cause()),
                               failure.ranks().empty() ? -1 : failure.ranks().front()};
    std::string body{reinterpret_cast<const char*>(&header), sizeof header};
    body += std::string_view{failure.what()}.substr(0, longest_failure_text);
    for (int distance = 1; distance < member_.size(); distance *= 2)
        pass_on(body, distance);
}

// The nearest goes on past ranks that are gone, so that the ring of the living stays closed.
Job Notices::pass_on(std::string body, int distance)
{
    const int end = distance == 1 ? member_.size() : distance + 1;
    for (; distance < end; ++distance) {
        const int to = (member_.rank() + distance) % member_.size();
        Transfer transfer;
        post(transfer, to, Kind::failure, body, FI_TRANSMIT_COMPLETE);
        co_await transfer;
        if (transfer.error == 0 || transfer.error == FI_ECANCELED)
            break;
    }
}

void Notices::on_failure(std::string_view body)
{
    FailureHeader header{};
    if (body.copy(reinterpret_cast<char*>(&header), sizeof header) < sizeof header)
        return;
    const bool is_known = header.cause >= 0 && header.cause <= static_cast<int>(Cause::system);
    std::vector<int> ranks;
    if (header.rank >= 0 && header.rank < member_.size())
        ranks.push_back(header.rank);
    member_.fail({is_known ? static_cast<Cause>(header.cause) : Cause::system,
                  printable(body.substr(sizeof header, longest_failure_text)), std::move(ranks)});
}

} // namespace weft::runtime
