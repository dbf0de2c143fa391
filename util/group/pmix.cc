// Forming a group through the launcher's PMIx server.
#include "forming.h"
#include "text.h"

#include <pmix.h>
#include <unistd.h>

#include <future>

namespace weft::runtime {

namespace {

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

    void allgather(std::span<const std::byte> own, std::span<std::byte> all,
                   std::chrono::milliseconds timeout)
    {
        const std::lock_guard guard{lock_};
        const std::string key = concat("weft.group.", ++exchanges_);
        pmix_value_t value{};
        value.type = PMIX_BYTE_OBJECT;
        value.data.bo = {const_cast<char*>(reinterpret_cast<const char*>(own.data())), own.size()};
        check_pmix(PMIx_Put(PMIX_GLOBAL, key.c_str(), &value), "publish this rank's name");
        check_pmix(PMIx_Commit(), "publish this rank's name");
        fence(timeout);

        for (int rank = 0; rank < size_; ++rank) {
            const auto found = get(static_cast<pmix_rank_t>(rank), key.c_str());
            if (found->type != PMIX_BYTE_OBJECT || found->data.bo.size != own.size())
                check_pmix(PMIX_ERR_TYPE_MISMATCH, concat("tell the name of rank ", rank));
            std::memcpy(&all[rank * own.size()], found->data.bo.bytes, own.size());
        }
    }

private:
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

    // Not every server honours PMIX_TIMEOUT, so the waiting is done here.
    void fence(std::chrono::milliseconds timeout) const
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
        if (outcome.wait_until(after(timeout)) == std::future_status::timeout)
            throw Error(Cause::timeout, concat("not all of the launcher's ", size_,
                                               " ranks have joined within ", timeout));
        check_pmix(outcome.get(), "wait for the other ranks");
    }

    const pid_t process_ = getpid();
    pmix_proc_t self_{};
    int size_ = 0;
    std::mutex lock_;
    unsigned exchanges_ = 0;
};

} // namespace

std::unique_ptr<Member> form_through_pmix(const GroupOptions& options)
{
    static PmixClient client;
    return form_through([&](auto own, auto all) { client.allgather(own, all, options.timeout); },
                        client.rank(), client.size(), options);
}

} // namespace weft::runtime
