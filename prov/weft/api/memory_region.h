// libfabric's memory region object. Making one pins nothing, and local use needs none.
#pragma once

#include "api/cq/event_counter.h"

namespace weft {

class MemoryRegion : public Object<MemoryRegion, fid_mr> {
public:
    static int open(fid_t domain, const fi_mr_attr* attributes, std::uint64_t flags,
                    fid_mr** region);
    // For a domain.
    static fi_ops_mr* registration_calls();
    static int map_raw_key(const struct fi_mr_map_raw& raw);

    int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument) const;
    void prepare_to_close();

private:
    MemoryRegion(Domain& domain, BufferView memory, const fi_mr_attr& attributes);

    void withdraw_from_adapters() const;
    int describe_raw(const struct fi_mr_raw_attr& raw) const;

    Use<Domain> domain_;
    Region region_;
    bool is_listed_ = false;             // in the domain's table
    std::vector<const Target*> targets_; // that still use it, during a close
    std::optional<Use<EventCounter>> read_counter_;
    std::optional<Use<EventCounter>> write_counter_;
};

} // namespace weft
