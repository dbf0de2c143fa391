#include "wire/stripe_reader.h"

#include <rdma/fi_errno.h>

#include "base/error.h"

namespace weft {

std::optional<StripeReader::Source> StripeReader::next()
{
    while (stripe_.most == 0 && filled_ - used_ >= sizeof(Stripe)) {
        const auto stripe = load<Stripe>(&map_[used_]);
        const bool is_empty = stripe.size == 0;
        if (is_plain_ && !is_empty && stripe.position > position_)
            return Source{SubflowId::primary,
                          std::min<std::uint64_t>(stripe.position - position_, UINT32_MAX)};
        if (stripe.position != position_ ||
            (is_empty && (is_plain_ || stripe.subflow != SubflowId::primary))) {
            throw Error(FI_EIO, "its map puts a stripe of ", stripe.size, " bytes at ",
                        stripe.position, ", where the stream is at ", position_);
        }
        used_ += sizeof stripe;
        owes_receipt_ |= is_plain_;
        is_plain_ = is_empty;
        stripe_ = {stripe.subflow, stripe.size};
    }
    if (is_plain_)
        return Source{SubflowId::primary, SIZE_MAX};
    return stripe_.most > 0 ? std::optional{stripe_} : std::nullopt;
}

MutableBytes StripeReader::room()
{
    filled_ -= used_;
    std::memmove(map_.data(), map_.data() + std::exchange(used_, 0), filled_);
    return std::span{map_}.subspan(filled_);
}

} // namespace weft
