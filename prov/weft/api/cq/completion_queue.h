#pragma once

#include "api/attributes.h"
#include "api/domain.h"
#include "engine/completions.h"
#include "worker/idleness.h"

namespace weft {

class DataPath;
namespace shm {
class Channel;
}

class CompletionQueue : public Object<CompletionQueue, fid_cq> {
public:
    static int open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context);

    int control(int command, void* argument) const { return wait_.control(command, argument); }
    int try_wait();
    // The extension's cq_readerr.
    static ssize_t read_error_details(fid_cq* queue, fi_cq_err_entry* error, fi_weft_error* details,
                                      std::uint64_t flags);

    Domain& domain() const { return *domain_; }
    Completions& completions() { return completions_; }

    // The rest needs the domain's wiring mutex.
    const std::shared_ptr<ProgressLock>& lock() const { return locks_.back(); }
    bool is_in_use() const { return !data_paths_.empty(); }
    // From now on, readers exclude whoever holds that lock.
    void share_lock(const std::shared_ptr<ProgressLock>& other);
    // Reading the queue drives the data paths that are attached. Both need the lock too.
    void attach(DataPath& data_path);
    void detach(DataPath& data_path);
    // For when one of them has come to report its receives elsewhere.
    void review_data_paths();

private:
    CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context);

    // Pairs with the release in share_lock().
    ProgressLock& own_lock() const { return *lock_.load(std::memory_order_acquire); }
    void choose_ops();
    template <Callers callers>
    static fi_ops_cq* ops_for(fi_cq_format format);
    template <Callers callers, class Format>
    static fi_ops_cq* ops_for();

    template <Callers callers, class Format>
    static ssize_t read(fid_cq* queue, void* entries, std::size_t count) noexcept;
    template <Callers callers, class Format, bool has_sources = true>
    static ssize_t read_from(fid_cq* queue, void* entries, std::size_t count,
                             fi_addr_t* sources) noexcept;
    template <Callers callers, class Format>
    static ssize_t read_in_full(fid_cq* queue, void* entries, std::size_t count,
                                fi_addr_t* sources);
    template <Callers callers, class Format, bool has_sources>
    static ssize_t read_one(CompletionQueue& self, void* entries, std::size_t count,
                            fi_addr_t* sources, shm::Channel& channel) noexcept;
    template <Callers callers, class Format>
    static ssize_t read_more(CompletionQueue& self, void* entries, std::size_t count,
                             fi_addr_t* sources, shm::Channel& channel, std::size_t taken) noexcept;
    template <Callers callers>
    static ssize_t read_error(fid_cq* queue, fi_cq_err_entry* error, std::uint64_t flags);
    static ssize_t wait_and_read(fid_cq* queue, void* entries, std::size_t count,
                                 const void* condition, int timeout);
    static ssize_t wait_and_read_from(fid_cq* queue, void* entries, std::size_t count,
                                      fi_addr_t* sources, const void* condition, int timeout);
    static int signal(fid_cq* queue);

    WaitObject::Goal goal(std::size_t entries, std::uint64_t signals_seen);
    ssize_t take_error(fi_cq_err_entry* error, fi_weft_error* details, std::uint64_t flags);
    bool take_signal(std::uint64_t signals_seen);

    bool drive(std::size_t wanted);
    void start_triggered();
    std::size_t most_local_peers() const;

    std::vector<std::shared_ptr<ProgressLock>> locks_; // A reader may still be at an earlier one.
    std::atomic<ProgressLock*> lock_;
    std::vector<DataPath*> data_paths_;
    DataPath* sole_data_path_ = nullptr;   // if there is one, and it has a short path
    ProgressLock* entered_lock_ = nullptr; // by the short path
    unsigned reads_without_receiving_ = 0;
    Idleness<> idleness_;
    Triggers& triggers_;
    Completions completions_;
    Use<Domain> domain_;
    fi_cq_format format_;
    WaitObject wait_;
    bool has_thresholds_;
    std::atomic<std::uint64_t> signals_{0};
    std::atomic<std::uint64_t> signals_taken_{0};
    // Lent to the application until it reads the next error.
    std::array<char, attr::error_text_size> error_text_{};
};

} // namespace weft
