// Owners for libfabric's objects, and the options that they are opened with.
#pragma once

#include "check.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <memory>
#include <optional>
#include <span>

namespace weft::test {

inline constexpr std::uint32_t api_version = FI_VERSION(1, 17);

// The limits that fi_weft(7) promises.
inline constexpr std::size_t inject_size = 4096;
inline constexpr std::size_t credit_free_size = 256;
inline constexpr std::size_t iov_limit = 8;
inline constexpr int max_contexts = 256;

// A vector has this many rx_ctx_bits if the options have FI_NAMED_RX_CTX.
inline constexpr int context_bits = 8;

inline fi_addr_t context_of(fi_addr_t peer, int index)
{
    return fi_rx_addr(peer, index, context_bits);
}

struct Release {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
    void operator()(auto* object) const { close_or_abort(&object->fid); }

private:
    static void close_or_abort(fid* object);
};

template <class T>
using Owned = std::unique_ptr<T, Release>;
using Info = Owned<fi_info>;

struct Options {
    std::uint64_t caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV;
    fi_threading threading = FI_THREAD_DOMAIN;
    std::uint32_t addr_format = FI_FORMAT_UNSPEC;
    const char* node = nullptr; // With service, the local address: passed with FI_SOURCE.
    const char* service = nullptr;
    std::uint64_t tx_op_flags = 0;
    std::uint64_t rx_op_flags = 0;
    int mr_mode = 0;
    fi_av_type av_type = FI_AV_TABLE;
    fi_cq_format cq_format = FI_CQ_FORMAT_TAGGED;
    std::size_t cq_size = 0;
    fi_wait_obj wait_obj = FI_WAIT_NONE;
    bool selective = false;       // Bind with FI_SELECTIVE_COMPLETION.
    bool separate_queues = false; // One completion queue for sends and another for receives.
    std::uint64_t counted = 0;    // FI_SEND, FI_WRITE and so on: each gets a counter of its own.
    bool one_counter = false;     // They share one instead.
    fi_cq_wait_cond wait_cond = FI_CQ_COND_NONE;
    fi_progress progress = FI_PROGRESS_UNSPEC;
    std::uint64_t av_flags = 0;
    std::size_t queue_size = 0; // tx_attr->size and rx_attr->size.
    fi_ep_type type = FI_EP_RDM;
    std::optional<int> device_p2p{}; // FI_OPT_FI_HMEM_P2P
};

// Hints that name weft and ask for nothing else.
Info weft_hints();
Info hints_for(const Options& options);

// Null if fi_getinfo finds nothing.
Info find_info(const fi_info* hints, const char* node = nullptr, const char* service = nullptr,
               std::uint64_t flags = 0, Where where = {});

// A domain on a fabric of its own.
struct Domain {
    explicit Domain(const Options& options = {});

    Owned<fid_av> open_av() const;
    Owned<fid_cq> open_cq() const;
    Owned<fid_ep> open_endpoint() const; // Neither bound nor enabled.
    Owned<fid_ep> open_scalable(int contexts) const;
    Owned<fid_ep> open_srx() const;
    Owned<fid_stx> open_stx() const;

    // With FI_HMEM_CUDA.
    Owned<fid_mr> open_device_region(std::span<const iovec> pieces, std::uint64_t rights = 0,
                                     std::uint64_t key = 0) const;

    // These can be waited on even if the options say FI_WAIT_NONE.
    Owned<fid_eq> open_eq() const;
    Owned<fid_cntr> open_counter() const;

    Options options;
    Info info;
    Owned<fid_fabric> fabric;
    Owned<fid_domain> domain;
};

// An environment variable, for as long as this lives. A null value unsets it.
class Setting {
public:
    Setting(const char* name, const char* value);
    Setting(const Setting&) = delete;
    Setting& operator=(const Setting&) = delete;
    ~Setting();

private:
    const char* name_;
    bool was_set_;
    std::string previous_;
};

// fi_av_bind, which the headers of libfabric 2 warn of.
inline int bind_vector(fid_av* av, fid* queue, std::uint64_t flags)
{
    return av->fid.ops->bind(&av->fid, queue, flags);
}

} // namespace weft::test
