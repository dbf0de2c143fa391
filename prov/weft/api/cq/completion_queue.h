#pragma once

#include "api/attributes.h"
#include "api/domain.h"
#include "worker/bindings.h"
#include "worker/idleness.h"

namespace weft {

class CompletionQueue : public Object<CompletionQueue, fid_cq>, public PolledQueue {
public:
    static int open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context);

    int control(int command, void* argument) const { return wait_.control(command, argument); }
    int try_wait();
    // The extension's cq_readerr.
    static ssize_t read_error_details(fid_cq* queue, fi_cq_err_entry* error, fi_weft_error* details,
                                      std::uint64_t flags);

    Domain& domain() const { return *domain_; }

private:
    CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context);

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
    template <Callers callers, class Format, bool (PollSet::*try_take)(shm::Channel&)>
    static ssize_t read_through(CompletionQueue& self, void* entries, std::size_t count,
                                fi_addr_t* sources, shm::Channel& channel) noexcept;
    template <Callers callers>
    static ssize_t read_error(fid_cq* queue, fi_cq_err_entry* error, std::uint64_t flags);
    ssize_t wait_and_read(void* entries, std::size_t count, const void* condition, int timeout);
    ssize_t wait_and_read_from(void* entries, std::size_t count, fi_addr_t* sources,
                               const void* condition, int timeout);
    int signal();

    WaitObject::Goal goal(std::size_t entries, std::uint64_t signals_seen);
    ssize_t take_error(fi_cq_err_entry* error, fi_weft_error* details, std::uint64_t flags);
    bool take_signal(std::uint64_t signals_seen);

    enum class Outcome { moved, idle, should_yield };
    Outcome drive(std::size_t wanted);
    void poll_a_sibling();
    void start_triggered();
    std::size_t most_local_peers() const;

    ProgressLock* entered_lock_ = nullptr; // by the short path
    unsigned reads_without_receiving_ = 0;
    Idleness<> idleness_;
    std::atomic<unsigned> sibling_turn_{0};
    Triggers& triggers_;
    Use<Domain> domain_;
    fi_cq_format format_;
    bool has_thresholds_;
    std::atomic<std::uint64_t> signals_{0};
    std::atomic<std::uint64_t> signals_taken_{0};
    // Lent to the application until it reads the next error.
    std::array<char, attr::error_text_size> error_text_{};
};

} // namespace weft
