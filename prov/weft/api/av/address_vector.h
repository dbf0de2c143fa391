#pragma once

#include "api/domain.h"
#include "base/os/work_queue.h"
#include "cm/peers/address_table.h"
#include "worker/worker.h"

namespace weft {

// Safe for any thread, whatever the threading model.
class AddressVector : public Object<AddressVector, fid_av> {
public:
    static int open(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context);

    int bind(struct fid& other, std::uint64_t flags)
    {
        return flags == 0 ? EventQueue::bind_once(other, events_) : -FI_EBADFLAGS;
    }

    void prepare_to_close() { is_closing_ = true; }

    Domain& domain() const { return *domain_; }
    AddressTable& table() { return table_; }
    // How many of an address's top bits name a receive context.
    unsigned context_bits() const { return context_bits_; }
    // The workers are told of insertions and removals.
    Worker::Addresses for_workers() { return {&table(), context_bits(), &workers_}; }

private:
    // The arguments of one fi_av_insert call, or of a variant.
    struct Insertion {
        std::size_t count;
        std::function<Name(std::size_t index)> name_at;
        fi_addr_t* addresses;
        std::uint64_t flags;
        void* context;
    };

    AddressVector(Domain& domain, const fi_av_attr& attributes, void* context);

    int insert(const void* names, std::size_t count, fi_addr_t* addresses, std::uint64_t flags,
               void* context);
    int insert_service(const char* node, const char* service, fi_addr_t* address,
                       std::uint64_t flags, void* context);
    int insert_range(const char* node, std::size_t node_count, const char* service,
                     std::size_t service_count, fi_addr_t* addresses, std::uint64_t flags,
                     void* context);
    int remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
    int lookup(fi_addr_t address, void* name, std::size_t* size);
    const char* print(const void* name, char* buffer, std::size_t* size) const;
    int set_user_id(fi_addr_t address, fi_addr_t user_id, std::uint64_t flags);

    int submit(Insertion insertion);
    int insert_now(const Insertion& insertion);
    void report(const Insertion& insertion, std::size_t index, fi_addr_t address, int error);

    void check_is_writable() const
    {
        if (flags_ & FI_READ)
            throw Error(FI_EACCES, "the address vector was opened with FI_READ");
    }

    Use<Domain> domain_;
    std::optional<Use<EventQueue>> events_;
    std::uint64_t flags_;
    unsigned context_bits_;
    AddressTable table_;
    GuardedSet<Worker> workers_;
    std::atomic<bool> is_closing_{false};
    std::optional<WorkQueue> work_queue_; // with FI_EVENT
};

} // namespace weft
