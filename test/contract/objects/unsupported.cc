// libfabric calls most slots blind: each that weft does not offer must answer -FI_ENOSYS.
#include "support/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

namespace weft::test {

namespace {

// Calls the slot with its object, and zero for every other argument.
template <class Result, class Object, class... Rest>
void check_slot(Result (*slot)(Object*, Rest...), Object* object, int position, Where where)
{
    const Note note{"position in the list", position};
    if (slot == nullptr)
        fail("the slot is null", where);
    if (const Result result = slot(object, Rest{}...); result != -FI_ENOSYS)
        fail("the slot returned " + std::to_string(result), where);
}

template <class Object>
struct Unoffered {
    explicit Unoffered(Object* object, Where where = {}) : object{object}, where{where} {}

    void check(auto... slots) const
    {
        int position = 0;
        (check_slot(slots, object, ++position, where), ...);
    }

    Object* object;
    Where where;
};

} // namespace

TEST(collectives_need_their_capability)
{
    const Endpoint endpoint;
    CHECK_EQ(fi_barrier(endpoint.ep(), 0, nullptr), -FI_EOPNOTSUPP);
    const Domain domain{{.caps = FI_COLLECTIVE}};
    CHECK_EQ(fi_barrier(domain.open_endpoint().get(), 0, nullptr), -FI_EOPBADSTATE);
}

TEST(a_plain_connectionless_endpoint_offers_no_connections_or_contexts)
{
    const Endpoint endpoint;
    fid_ep* ep = endpoint.ep();
    Unoffered{ep}.check(ep->cm->getpeer, ep->cm->connect, ep->cm->accept, ep->cm->shutdown,
                        ep->ops->tx_ctx, ep->ops->rx_ctx);
    Unoffered{reinterpret_cast<fid_pep*>(ep)}.check(ep->cm->listen, ep->cm->reject);
    CHECK_EQ(fi_join(ep, nullptr, 0, nullptr, nullptr), -FI_ENOSYS);
}

TEST(an_unknown_endpoint_option_is_refused)
{
    const Endpoint endpoint;
    std::size_t value = 0;
    std::size_t length = sizeof value;
    fid* ep = &endpoint.ep()->fid;
    CHECK_EQ(fi_getopt(ep, FI_OPT_ENDPOINT, 1000, &value, &length), -FI_ENOPROTOOPT);
    CHECK_EQ(fi_setopt(ep, FI_OPT_ENDPOINT, 1000, &value, length), -FI_ENOPROTOOPT);
}

TEST(a_fabric_and_a_domain_offer_no_other_objects)
{
    const Domain opened;
    fid_fabric* fabric = opened.fabric.get();
    Unoffered{fabric}.check(fabric->ops->wait_open);

    fid_domain* domain = opened.domain.get();
    Unoffered{domain}.check(domain->ops->poll_open);
}

// Condition variables, that is. FI_CQ_COND_THRESHOLD is offered.
TEST(there_are_no_wait_conditions)
{
    const Endpoint endpoint;
    fid_domain* domain = endpoint.domain().domain.get();
    fi_cq_attr with_condition{};
    with_condition.wait_obj = FI_WAIT_MUTEX_COND;
    fid_cq* cq = nullptr;
    CHECK_EQ(fi_cq_open(domain, &with_condition, &cq, nullptr), -FI_ENOSYS);
}

TEST(no_object_has_unknown_extensions_or_controls)
{
    const Endpoint endpoint;
    const Domain& domain = endpoint.domain();
    const Owned<fid_eq> eq = domain.open_eq();
    for (fid* object : {&domain.fabric->fid, &domain.domain->fid, &eq->fid, &endpoint.av()->fid,
                        &endpoint.send_cq()->fid, &endpoint.ep()->fid}) {
        const Note note{"class", object->fclass};
        void* ops = nullptr;
        CHECK_EQ(fi_open_ops(object, "unknown", 0, &ops, nullptr), -FI_ENOSYS);
        CHECK_EQ(fi_set_ops(object, "unknown", 0, nullptr, nullptr), -FI_ENOSYS);
        CHECK_EQ(fi_control(object, FI_BACKLOG, nullptr), -FI_ENOSYS);
    }
    for (fid* object : {&domain.fabric->fid, &eq->fid, &endpoint.send_cq()->fid})
        CHECK_EQ(object->ops->bind(object, &endpoint.av()->fid, 0), -FI_ENOSYS);
}

} // namespace weft::test
