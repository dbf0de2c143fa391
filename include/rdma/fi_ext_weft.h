/* What weft offers beyond libfabric. weft_ext(3) describes it.
 *
 *     struct fi_weft_ops* weft;
 *     if (fi_open_ops(&domain->fid, FI_WEFT_OPS_1, 0, (void**)&weft, NULL) == 0)
 *         ...
 *
 * A table grows only at its end, and its `size` tells which calls it has. Any other change gets a
 * new name, and weft goes on offering the old one. */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_eq.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_WEFT_OPS_1 "weft_ops_1"

#define FI_WEFT_MAX_DIMS 16

struct fi_weft_dim {
    size_t count;
    ptrdiff_t stride; /* in bytes */
};

/* fi_close may come while operations still use it. */
struct fid_weft_layout {
    struct fid fid;
    size_t size; /* of all its elements, in bytes */
};

struct fi_weft_msg {
    void* buf; /* the first element */
    const struct fid_weft_layout* layout;
    fi_addr_t addr;
    uint64_t tag;
    uint64_t ignore;
    uint64_t data;
    void* context;
};

/* One layout may be null. That side is then contiguous, and as long as the other. */
struct fi_weft_rma {
    void* buf;
    const struct fid_weft_layout* layout;
    fi_addr_t addr;
    uint64_t remote_addr; /* of the first element */
    uint64_t key;
    const struct fid_weft_layout* remote_layout;
    uint64_t data;
    void* context;
};

/* Commutative and associative. It may run on weft's thread, and must not call libfabric. */
struct fi_weft_reducer {
    void (*reduce)(void* values, const void* operands, size_t count, void* arg);
    void* arg;
    size_t element_size;
};

/* What an operation has no use for is ignored, and each pointer from `layout` on may be null. */
struct fi_weft_collective {
    enum fi_collective_op coll;
    fi_addr_t coll_addr;
    fi_addr_t root_addr;
    const void* buf; /* A broadcast has only `result`. */
    void* result;
    size_t count;
    enum fi_datatype datatype;
    enum fi_op op;
    void* context;

    const struct fid_weft_layout* layout;
    const struct fid_weft_layout* result_layout;
    const size_t* counts;                  /* for each member, in place of `count` */
    const size_t* result_counts;           /* what an all-to-all gets from each */
    const struct fi_weft_reducer* reducer; /* in place of `datatype` and `op` */
};

enum fi_weft_link {
    FI_WEFT_LINK_SELF,
    FI_WEFT_LINK_SHM,
    FI_WEFT_LINK_TCP,
    FI_WEFT_LINK_VERBS,
    FI_WEFT_LINK_UDP,
    FI_WEFT_LINK_ALL = 255
};

/* Nearest first. */
enum fi_weft_distance {
    FI_WEFT_SAME_ENDPOINT,
    FI_WEFT_SAME_CACHE,
    FI_WEFT_SAME_NUMA_NODE,
    FI_WEFT_SAME_HOST,
    FI_WEFT_REMOTE
};

struct fi_weft_peer {
    enum fi_weft_link link;
    enum fi_weft_distance distance;
};

enum fi_weft_cause {
    FI_WEFT_CAUSE_OTHER,       /* The entry's `err` says what happened. */
    FI_WEFT_CAUSE_CLOSED,      /* The peer closed its endpoint, or the member its group. */
    FI_WEFT_CAUSE_DIED,        /* It is gone without closing. */
    FI_WEFT_CAUSE_UNREACHABLE, /* No link reaches it, or it has been silent for too long. */
    FI_WEFT_CAUSE_PROTOCOL,    /* It sent bytes that break the protocol. */
    FI_WEFT_CAUSE_MISMATCH     /* The members of a group disagree. */
};

/* What one member passed to a collective. */
struct fi_weft_call {
    int rank;
    enum fi_collective_op coll;
    int root;                  /* a rank; -1 with no root, with `counts` or with a `reducer` */
    enum fi_datatype datatype; /* FI_VOID for a barrier, or with a `reducer` */
    enum fi_op op;             /* FI_NOOP unless one of libfabric's reduces */
    size_t size;               /* of `count` elements in bytes; 0 with `counts` */
};

/* Whom an error entry is about, and why. */
struct fi_weft_error {
    enum fi_weft_cause cause;
    int rank;           /* of the member at fault in a collective or a join, or -1 */
    fi_addr_t addr;     /* of the peer or member in the caller's vector, or FI_ADDR_NOTAVAIL */
    const char* reason; /* the entry's text without the rank; it lasts as long as that text */
    size_t call_count;  /* 2 if members made different calls, or else 0 */
    struct fi_weft_call calls[2];
};

/* Unless its comment says otherwise, a call returns 0 or a negative FI_E* value. */
struct fi_weft_ops {
    size_t size;

    /* The last dimension varies fastest. */
    int (*layout_open)(size_t element_size, const struct fi_weft_dim* dims, size_t dim_count,
                       struct fid_weft_layout** layout);

    /* With FI_TAGGED among the flags, these two are for tagged messages. */
    ssize_t (*send)(struct fid_ep* ep, const struct fi_weft_msg* msg, uint64_t flags);
    ssize_t (*recv)(struct fid_ep* ep, const struct fi_weft_msg* msg, uint64_t flags);
    ssize_t (*write)(struct fid_ep* ep, const struct fi_weft_rma* rma, uint64_t flags);
    ssize_t (*read)(struct fid_ep* ep, const struct fi_weft_rma* rma, uint64_t flags);
    ssize_t (*collective)(struct fid_ep* ep, const struct fi_weft_collective* call, uint64_t flags);

    /* Null past the last. */
    const char* (*counter_name)(size_t index);
    int (*counter_read)(struct fid_ep* ep, const char* name, enum fi_weft_link link,
                        uint64_t* value);

    /* Connects to the peer if need be, and returns -FI_EAGAIN until then. */
    int (*peer_query)(struct fid_ep* ep, fi_addr_t addr, struct fi_weft_peer* peer);

    /* These do and return what fi_cq_readerr and fi_eq_readerr do, and also fill in `error`. */
    ssize_t (*cq_readerr)(struct fid_cq* cq, struct fi_cq_err_entry* entry,
                          struct fi_weft_error* error, uint64_t flags);
    ssize_t (*eq_readerr)(struct fid_eq* eq, struct fi_eq_err_entry* entry,
                          struct fi_weft_error* error, uint64_t flags);

    /* Tells weft_stat who a peer is, without connecting. `rank` may be -1, and `host` null. */
    int (*peer_label)(struct fid_ep* ep, fi_addr_t addr, int rank, const char* host);
};

/* For diagnostic tools. Since fi_getinfo finds nothing while a setting is wrong, open it on a
 * fabric whose attributes have "weft" as both names. */
#define FI_WEFT_SURVEY_1 "weft_survey_1"

enum fi_weft_subject {
    FI_WEFT_SETTING,
    FI_WEFT_LINK,
    FI_WEFT_INTERFACE,
    FI_WEFT_ADAPTER,
    FI_WEFT_DEVICE
};
enum fi_weft_verdict { FI_WEFT_USED, FI_WEFT_LEFT_OUT, FI_WEFT_WRONG };

/* The texts are for people. None is null, and each lasts only for the call. */
struct fi_weft_finding {
    enum fi_weft_subject subject;
    enum fi_weft_verdict verdict;
    const char* name;
    const char* value;
    const char* reason;        /* or, for a setting that is used, where it comes from */
    const char* default_value; /* of a setting */
    const char* meaning;       /* of a setting */
};

struct fi_weft_survey {
    size_t size;

    /* Tells what an endpoint that was opened now would find, best first. */
    int (*list)(void (*tell)(const struct fi_weft_finding* finding, void* arg), void* arg);

    /* Returns 0, or -FI_ENODATA with a text that names a hint which weft cannot meet. */
    int (*check_hints)(const struct fi_info* hints, char* text, size_t size);
};

#ifdef __cplusplus
}
#endif

#endif
