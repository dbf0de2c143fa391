// The two ranks of this MPI program are the workers of a "job:" contestant.
#include "cli/text.h"
#include "message_loops.h"
#include "worker.h"

#include <mpi.h>

#include <cstdlib>

namespace weft::bench {
namespace {

// As the usual MPI benchmarks do, it sends a lone message with MPI_Send and a window with
// MPI_Isend.
class MpiBackend final : public Backend {
public:
    MpiBackend(Role role, const Setup& setup) : role_(role), arena_(setup.memory_bytes) {}

    Timing run_turn(const Turn& turn) override
    {
        blocks_ = (role_ == Role::leader ? turn : reply_to(turn)).window == 1;
        arena_.reset();
        return run_messages(*this, role_, turn);
    }

    void progress() override
    {
        int has_message = 0;
        MPI_Iprobe(partner(), message_tag + 1, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
    }

    // ---- As a port

    Arena& arena() { return arena_; }

    void send(Transfer& transfer, Tag tag) const
    {
        void* bytes = transfer.parts[0].iov_base;
        const auto size = static_cast<int>(transfer.length);
        if (blocks_)
            MPI_Send(bytes, size, MPI_BYTE, partner(), static_cast<int>(tag), MPI_COMM_WORLD);
        else
            MPI_Isend(bytes, size, MPI_BYTE, partner(), static_cast<int>(tag), MPI_COMM_WORLD,
                      start(transfer));
    }

    void receive(Transfer& transfer, Tag tag) const
    {
        MPI_Irecv(transfer.parts[0].iov_base, static_cast<int>(transfer.length), MPI_BYTE,
                  partner(), static_cast<int>(tag), MPI_COMM_WORLD, start(transfer));
    }

    static void await(Transfer& transfer)
    {
        if (std::exchange(transfer.pending, false))
            MPI_Wait(request_of(transfer), MPI_STATUS_IGNORE);
    }
    static void await_received(Transfer& transfer) { await(transfer); }

private:
    [[nodiscard]] int partner() const { return role_ == Role::leader ? 1 : 0; }

    static MPI_Request* request_of(Transfer& transfer)
    {
        return reinterpret_cast<MPI_Request*>(&transfer.context);
    }

    static MPI_Request* start(Transfer& transfer)
    {
        transfer.pending = true;
        return request_of(transfer);
    }

    Role role_;
    Arena arena_;
    bool blocks_ = false;
};

void join_controller(int rank)
{
    constexpr auto timeout = std::chrono::minutes(10); // The controller keeps the real one.
    const char* address = std::getenv(controller_variable);
    if (!address)
        throw Failure(Status::usage, "this is started by weft_bench, as job:NAME=COMMAND");
    const Channel controller(Socket::connect(HostPort::parse(address), Clock::now() + timeout),
                             timeout);
    controller.send(Hello{.providers = {}, .contestant = static_cast<std::uint64_t>(rank)});
    controller.expect<Ready>();
    work(controller, rank == 0 ? Role::leader : Role::follower, std::nullopt,
         [](Role role, const Setup& setup) { return std::make_unique<MpiBackend>(role, setup); });
}

} // namespace
} // namespace weft::bench

int main(int argc, char** argv)
{
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    try {
        weft::bench::join_controller(rank);
    } catch (const std::exception& error) {
        weft::tell_user(error.what());
        MPI_Abort(MPI_COMM_WORLD, static_cast<int>(weft::status_of(error)));
    }
    MPI_Finalize();
}
