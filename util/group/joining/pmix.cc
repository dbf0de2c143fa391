// Forming a group through the launcher's PMIx server.
#include "bootstrap.h"
#include "text.h"

#include <pmix.h>
#include <unistd.h>

#include <future>

namespace weft::runtime {

namespace {

// A rank that gave up between two equal exchanges would leave the others with a closed endpoint.
constexpr std::chrono::seconds time_to_confirm{1};

void check_pmix(pmix_status_t status, std::string_view action)
{
    if (status != PMIX_SUCCESS)
        throw Error(Cause::system, concat("PMIx cannot ", action, ": ", PMIx_Error_string(status)));
}

struct ValueReleaser {
    void operator()(pmix_value_t* value) const { PMIX_VALUE_RELEASE(value); }
};

// It lasts until the process ends, since servers take no client back that has finalized.
class PmixClient {
public:
    PmixClient()
    {
        check_pmix(PMIx_Init(&self_, nullptr, 0), "reach the launcher");
        const auto size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE);
        if (size->type != PMIX_UINT32)
            check_pmix(PMIX_ERR_TYPE_MISMATCH, "tell the job's size");
        size_ = static_cast<int>(size->data.uint32);
    }

    ~PmixClient()
    {
        if (getpid() == process_)
            PMIx_Finalize(nullptr, 0);
    }

    int rank() const { return static_cast<int>(self_.rank); }
    int size() const { return size_; }

    // A fence cannot be cancelled. A rank that stops waiting for one leaves a name behind whose
    // endpoint it closes, and comes back with another. So the ranks go on until two exchanges in a
    // row have given the same.
    void allgather(std::span<const std::byte> own, std::span<std::byte> all,
                   std::chrono::milliseconds timeout)
    {
        if (getpid() != process_)
            throw Error(Cause::invalid,
                        "the child of a fork cannot join through its parent's PMIx");
        const std::lock_guard guard{lock_};
        for (Instant deadline = after(timeout);;
             deadline = std::max(deadline, after(time_to_confirm))) {
            if (!fence_.valid())
                start_exchange(own);
            // Not every server honours PMIX_TIMEOUT, so the waiting is done here.
            if (fence_.wait_until(deadline) == std::future_status::timeout)
                throw Error(Cause::timeout, concat("not all of the launcher's ", size_,
                                                   " ranks have joined within ", timeout));
            const auto previous = std::exchange(exchanged_, finish_exchange(own.size()));
            if (exchanged_ == previous &&
                std::ranges::equal(
                    own, std::span{exchanged_}.subspan(self_.rank * own.size(), own.size())))
                break;
        }
        std::ranges::copy(exchanged_, all.begin());
    }

private:
    std::string key() const { return concat("weft.group.", exchanges_); }

    void start_exchange(std::span<const std::byte> own)
    {
        pmix_value_t value{};
        value.type = PMIX_BYTE_OBJECT;
        value.data.bo = {const_cast<char*>(reinterpret_cast<const char*>(own.data())), own.size()};
        check_pmix(PMIx_Put(PMIX_GLOBAL, key().c_str(), &value), "publish this rank's name");
        check_pmix(PMIx_Commit(), "publish this rank's name");
        fence_ = start_fence();
    }

    std::vector<std::byte> finish_exchange(std::size_t bytes_of_each)
    {
        check_pmix(fence_.get(), "wait for the other ranks");
        const std::string finished = key();
        ++exchanges_;
        std::vector<std::byte> all(size_ * bytes_of_each);
        for (int rank = 0; rank < size_; ++rank) {
            const auto found = get(static_cast<pmix_rank_t>(rank), finished.c_str());
            if (found->type != PMIX_BYTE_OBJECT || found->data.bo.size != bytes_of_each)
                check_pmix(PMIX_ERR_TYPE_MISMATCH, concat("tell the name of rank ", rank));
            std::memcpy(&all[rank * bytes_of_each], found->data.bo.bytes, bytes_of_each);
        }
        return all;
    }

    pmix_proc_t in_job(pmix_rank_t rank) const
    {
        pmix_proc_t process = self_;
        process.rank = rank;
        return process;
    }

    std::unique_ptr<pmix_value_t, ValueReleaser> get(pmix_rank_t rank, const char* key) const
    {
        const pmix_proc_t owner = in_job(rank);
        pmix_value_t* value = nullptr;
        check_pmix(PMIx_Get(&owner, key, nullptr, 0, &value), concat("get ", key));
        return std::unique_ptr<pmix_value_t, ValueReleaser>{value};
    }

    std::future<pmix_status_t> start_fence() const
    {
        struct Fence {
            pmix_proc_t everyone;
            pmix_info_t collect{};
            std::promise<pmix_status_t> outcome{};
        };
        auto fence = std::make_unique<Fence>();
        fence->everyone = in_job(PMIX_RANK_WILDCARD);
        const bool yes = true;
        PMIx_Info_load(&fence->collect, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
        std::future<pmix_status_t> outcome = fence->outcome.get_future();

        const auto on_end = [](pmix_status_t status, void* ended) {
            std::unique_ptr<Fence>
            {
                static_cast<Fence*>(ended)
                } -> outcome.set_value(status);
        };
        Fence* lent = fence.release();
        const pmix_status_t status =
            PMIx_Fence_nb(&lent->everyone, 1, &lent->collect, 1, on_end, lent);
        if (status != PMIX_SUCCESS)
            on_end(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, lent);
        return outcome;
    }

    const pid_t process_ = getpid();
    pmix_proc_t self_{};
    int size_ = 0;
    std::mutex lock_;
    unsigned exchanges_ = 0;           // that have been finished
    std::vector<std::byte> exchanged_; // by the last of those
    std::future<pmix_status_t> fence_; // of the one that is under way
};

} // namespace

std::unique_ptr<Communicator> bootstrap_through_pmix(const GroupOptions& options)
{
    static PmixClient client;
    return bootstrap_through(
        [&](auto own, auto all) { client.allgather(own, all, options.timeout); }, client.rank(),
        client.size(), options);
}

} // namespace weft::runtime
