#include "revocation.h"

#include <rdma/fi_tagged.h>

#include "endpoint.h"

namespace weft::ompi {

// An empty receive that posts itself again.
class Revocation::Sink final : public Operation {
public:
    explicit Sink(std::uint64_t tag) : tag_(tag) { is_posted_ = post() == 0; }

    ~Sink() override
    {
        endpoint->progress_until([&] {
            fi_cancel(&endpoint->ep->fid, context());
            return !is_posted_;
        });
    }

    ssize_t post()
    {
        return fi_trecv(endpoint->ep.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, tag_, value_bits,
                        context());
    }

    void finish(const Completion&, int error) override
    {
        if (error == FI_ECANCELED || post() != 0)
            is_posted_ = false;
    }

private:
    std::uint64_t tag_;
    std::atomic<bool> is_posted_;
};

Revocation::Revocation() = default;
Revocation::~Revocation() = default;

void Revocation::begin(Context context, bool is_of_collectives_only)
{
    static std::mutex mutex;
    const std::scoped_lock lock{mutex};
    if (!sinks_[0])
        sinks_[0] = std::make_unique<Sink>(fabric_tag(context, 0) | sign_bit);
    if (!sinks_[1] && !is_of_collectives_only)
        sinks_[1] = std::make_unique<Sink>(fabric_tag(context, 0));
}

} // namespace weft::ompi
