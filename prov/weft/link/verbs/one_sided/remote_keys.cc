#include "link/verbs/one_sided/remote_keys.h"

namespace weft::verbs {

bool RemoteKeys::try_take(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::windows) {
        on_windows(body_as<WindowList>(body));
    } else if (kind == PacketKind::grant) {
        on_grant(body_as<Grant>(body));
    } else if (kind == PacketKind::revocation) {
        grants_.erase(body_as<std::uint64_t>(body));
        ++revocations_;
    } else if (kind == PacketKind::resumption) {
        resumed_ = body_as<std::uint64_t>(body);
    } else {
        return false;
    }
    return true;
}

void RemoteKeys::on_windows(const WindowList& list)
{
    if (list.spans == 0 || list.spans > WindowList::most_spans || list.stripes == 0 ||
        list.stripes > most_rails)
        throw Error(EPROTO, "it listed ", list.spans, " windows on ", list.stripes, " rails");
    const std::span qps = std::span{list.qps}.first(list.stripes);
    for (const QpId qp : qps) {
        if (qp >= most_qps || std::ranges::count(qps, qp) > 1)
            throw Error(EPROTO, "it listed queue pair ", unsigned{qp}, " twice, or has none such");
    }
    lists_[list.serial % WindowList::slots] = list;
}

void RemoteKeys::on_grant(const Grant& grant)
{
    if (grants_.size() == most_grants)
        throw Error(EPROTO, "it granted more than ", most_grants, " regions");
    grants_[grant.key] = grant;
}

RemoteKeys::Windows RemoteKeys::windows_for(RemoteMemory range) const
{
    using enum Windows::State;
    const auto key = std::bit_cast<LoanKey>(range.key);
    if (key.epoch != epoch_)
        return {dead};
    if (key.qp != LoanKey::listed)
        return key.qp < most_qps ? Windows{bound, 1, {key.qp}, {key.key}} : Windows{dead};

    const auto found = lists_.find(key.key % WindowList::slots);
    if (found == lists_.end() || found->second.serial != key.key)
        return {awaited};
    const WindowList& list = found->second;
    const std::uint64_t span = (range.address - list.address) / WindowList::span_size;
    return span < list.spans ? Windows{bound, list.stripes, list.qps, list.keys[span]}
                             : Windows{dead};
}

const Grant* RemoteKeys::grant_for(const DirectAccess& access) const
{
    const auto found = grants_.find(access.range.key);
    if (found == grants_.end())
        return nullptr;
    const Grant& grant = found->second;
    const Range& range = access.range;
    const std::uint64_t offset = range.address - grant.base;
    const bool is_allowed =
        access.atomic ? grant.takes_atomics && (grant.address + offset) % sizeof(std::uint64_t) == 0
                      : (access.is_read ? grant.may_read : grant.may_write) != 0;
    return is_allowed && range.size > 0 && range.address >= grant.base && offset <= grant.size &&
                   range.size <= grant.size - offset
               ? &grant
               : nullptr;
}

} // namespace weft::verbs
