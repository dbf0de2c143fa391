#include "scalable.h"

namespace weft::test {

Scalable::Scalable(int count, Options options, std::optional<int> opened)
{
    options.caps |= FI_NAMED_RX_CTX;
    domain_ = std::make_shared<const Domain>(options);
    av_ = domain_->open_av();
    counters_.emplace([&] {
        ep_ = domain_->open_scalable(count);
        CHECK_EQ(fi_scalable_ep_bind(ep(), &av_->fid, 0), 0);
        CHECK_EQ(fi_enable(ep()), 0);
    });
    for (int index = 0; index < opened.value_or(count); ++index)
        open(index);
}

Sharing Scalable::contexts(int index, std::uint64_t sides) const
{
    return {.av = av_.get(), .scalable = ep(), .index = index, .sides = sides};
}

Endpoint& Scalable::open(int index, std::uint64_t sides)
{
    return contexts_.emplace_back(domain_, contexts(index, sides));
}

} // namespace weft::test
