#include "control_channel.h"

#include "constants.h"
#include "errors.h"
#include "roll_call.h"
#include "tagged.h"
#include "text.h"

#include <cstdio>

namespace weft::runtime {

namespace {

// An error that names more is cut, so that it fits the receiver's buffer.
constexpr std::size_t most_ranks_in_failure = 1024;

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

ControlChannel::ControlChannel(Communicator& comm) : comm_{comm}
{
    listen();
    if (comm.size() > 1)
        watch((comm.rank() + 1) % comm.size());
}

void ControlChannel::stop(ProgressEngine::Lock& lock)
{
    is_stopping_ = true;
    if (listening_)
        comm_.progress().cancel(*listening_);
    comm_.progress().wait_until(lock, [this] { return !listening_; });
}

// The CQ data is the sender's rank.
void ControlChannel::post(FabricOp& op, int to, Kind kind, std::string_view body,
                          std::uint64_t flags)
{
    post_send(comm_.progress(), op, {body.data(), body.size()}, static_cast<fi_addr_t>(to),
              Tag::of(Channel::control, static_cast<std::uint32_t>(kind)).bits,
              static_cast<std::uint64_t>(comm_.rank()), flags);
}

DetachedTask ControlChannel::listen()
{
    const auto room = std::make_unique_for_overwrite<char[]>(longest_print);
    while (!is_stopping_) {
        FabricOp op;
        listening_ = &op;
        post_receive(comm_.progress(), op, {room.get(), longest_print}, FI_ADDR_UNSPEC,
                     Tag::of(Channel::control).bits, Tag::all_but_channel);
        co_await op;
        listening_ = nullptr;
        if (op.was_refused || op.error == FI_ECANCELED)
            break;
        if (op.error != 0 || op.entry.data >= static_cast<std::size_t>(comm_.size()))
            continue;

        const std::string_view body{room.get(), op.entry.len};
        const auto kind = static_cast<Kind>(Tag{op.entry.tag}.number());
        const auto from = static_cast<int>(op.entry.data);
        if (kind == Kind::print)
            print_to(comm_.options(), from, body);
        else if (kind == Kind::question)
            comm_.roll_call().on_question(from);
        else if (kind == Kind::answer)
            comm_.roll_call().on_answer(from, body);
        else if (kind == Kind::failure)
            on_failure(body);
    }
}

Task ControlChannel::print(std::string text)
{
    if (comm_.rank() != 0) {
        FabricOp op;
        post(op, 0, Kind::print, text, FI_MATCH_COMPLETE);
        co_await op;
        if (op.error == 0)
            co_return;
    }
    print_to(comm_.options(), comm_.rank(), text);
}

// ---- Failure

// Joining has connected the two, so the death of that rank fails this receive, which nothing meets.
DetachedTask ControlChannel::watch(int rank)
{
    FabricOp op;
    post_receive(comm_.progress(), op, {}, static_cast<fi_addr_t>(rank), Tag::never_sent);
    co_await op;
    if (op.error != 0 && op.error != FI_ECANCELED && !op.was_refused)
        comm_.fail(error_of_peer(op.details, op.reason, rank));
}

// Each rank tells those 1, 2, 4... places on.
void ControlChannel::spread(const Error& failure)
{
    const std::string body = encode_error(failure, most_ranks_in_failure);
    for (int distance = 1; distance < comm_.size(); distance *= 2)
        pass_on(body, distance);
}

// The nearest goes on past ranks that are gone, so that the ring of the living stays closed.
DetachedTask ControlChannel::pass_on(std::string body, int distance)
{
    const int end = distance == 1 ? comm_.size() : distance + 1;
    for (; distance < end; ++distance) {
        const int to = (comm_.rank() + distance) % comm_.size();
        FabricOp op;
        post(op, to, Kind::failure, body, FI_TRANSMIT_COMPLETE);
        co_await op;
        if (op.error == 0 || op.error == FI_ECANCELED)
            break;
    }
}

void ControlChannel::on_failure(std::string_view body)
try {
    comm_.fail(decode_error(body, comm_.size()));
} catch (const Error&) { // Bytes that do not parse must not stop the listening.
}

} // namespace weft::runtime
