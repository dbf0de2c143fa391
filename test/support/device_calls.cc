#include "device_calls.h"

#include <array>
#include <cstring>
#include <tuple>

namespace weft::test {
namespace {

// The lists of one call.
class Translation {
public:
    explicit Translation(DeviceRegions& regions) : regions_{regions} {}

    template <class Void>
    void buffer(Void*& address, void*& descriptor)
    {
        regions_.translate(const_cast<void*&>(address), descriptor);
    }

    // `Piece` is an iovec or an fi_ioc, each of which starts with its address.
    template <class Piece>
    void list(Piece*& pieces, void**& descriptors, std::size_t count)
    {
        if (!pieces || count > iov_limit)
            return;
        List& own = lists_.at(used_++);
        std::memcpy(own.pieces.data(), pieces, count * sizeof(iovec));
        for (std::size_t i = 0; i < count; ++i) {
            own.descriptors[i] = descriptors ? descriptors[i] : nullptr;
            regions_.translate(own.pieces[i].iov_base, own.descriptors[i]);
        }
        pieces = reinterpret_cast<Piece*>(own.pieces.data());
        descriptors = own.descriptors.data();
    }

    template <class Msg>
    void message(const Msg*& given)
    {
        if (!given)
            return;
        Msg& own = *new (&message_) Msg{*given};
        list(own.msg_iov, own.desc, own.iov_count);
        given = &own;
    }

private:
    struct List {
        std::array<iovec, iov_limit> pieces;
        std::array<void*, iov_limit> descriptors;
    };

    DeviceRegions& regions_;
    std::array<List, 3> lists_;
    std::size_t used_ = 0;
    std::array<std::uint64_t, 16> message_;
};

// Each says at which places among a call's arguments, after the endpoint, one buffer is described.
template <std::size_t address, std::size_t descriptor>
struct Buffer {
    static void apply(Translation& to, auto& all)
    {
        to.buffer(get<address>(all), get<descriptor>(all));
    }
};
template <std::size_t first>
struct List {
    static void apply(Translation& to, auto& all)
    {
        to.list(get<first>(all), get<first + 1>(all), get<first + 2>(all));
    }
};
struct Message {
    static void apply(Translation& to, auto& all) { to.message(get<0>(all)); }
};

template <auto table, auto slot, class... Rules>
struct Call {
    template <class... Arguments>
    static ssize_t call(fid_ep* ep, Arguments... arguments)
    {
        using Ops = std::remove_reference_t<decltype(*(ep->*table))>;
        const auto& own = *reinterpret_cast<DeviceCalls::Table<Ops>*>(ep->*table);
        Mirror::reconcile_regions();
        Translation translation{*own.regions};
        std::tuple all{arguments...};
        (Rules::apply(translation, all), ...);
        return std::apply(own.original->*slot, std::tuple_cat(std::tuple{ep}, all));
    }
};

template <auto table, auto slot, class... Rules>
void replace(fid_ep& ep)
{
    ep.*table->*slot = Call<table, slot, Rules...>::call;
}

using Single = Buffer<0, 2>;

template <auto table, class Ops>
void replace_messages(fid_ep& ep)
{
    replace<table, &Ops::recv, Single>(ep);
    replace<table, &Ops::recvv, List<0>>(ep);
    replace<table, &Ops::recvmsg, Message>(ep);
    replace<table, &Ops::send, Single>(ep);
    replace<table, &Ops::sendv, List<0>>(ep);
    replace<table, &Ops::sendmsg, Message>(ep);
    replace<table, &Ops::senddata, Single>(ep);
}

void replace_rma(fid_ep& ep)
{
    constexpr auto table = &fid_ep::rma;
    replace<table, &fi_ops_rma::read, Single>(ep);
    replace<table, &fi_ops_rma::readv, List<0>>(ep);
    replace<table, &fi_ops_rma::readmsg, Message>(ep);
    replace<table, &fi_ops_rma::write, Single>(ep);
    replace<table, &fi_ops_rma::writev, List<0>>(ep);
    replace<table, &fi_ops_rma::writemsg, Message>(ep);
    replace<table, &fi_ops_rma::writedata, Single>(ep);
}

void replace_atomics(fid_ep& ep)
{
    constexpr auto table = &fid_ep::atomic;
    replace<table, &fi_ops_atomic::write, Single>(ep);
    replace<table, &fi_ops_atomic::writev, List<0>>(ep);
    replace<table, &fi_ops_atomic::writemsg, Message>(ep);
    replace<table, &fi_ops_atomic::readwrite, Single, Buffer<3, 4>>(ep);
    replace<table, &fi_ops_atomic::readwritev, List<0>, List<3>>(ep);
    replace<table, &fi_ops_atomic::readwritemsg, Message, List<1>>(ep);
    replace<table, &fi_ops_atomic::compwrite, Single, Buffer<3, 4>, Buffer<5, 6>>(ep);
    replace<table, &fi_ops_atomic::compwritev, List<0>, List<3>, List<6>>(ep);
    replace<table, &fi_ops_atomic::compwritemsg, Message, List<1>, List<4>>(ep);
}

} // namespace

DeviceCalls::DeviceCalls(fid_ep& ep, const Domain& domain)
    : regions_{domain}, msg_{*ep.msg, ep.msg, &regions_}, tagged_{*ep.tagged, ep.tagged, &regions_},
      rma_{*ep.rma, ep.rma, &regions_}, atomic_{*ep.atomic, ep.atomic, &regions_}
{
    ep.msg = &msg_.replaced;
    ep.tagged = &tagged_.replaced;
    ep.rma = &rma_.replaced;
    ep.atomic = &atomic_.replaced;
    replace_messages<&fid_ep::msg, fi_ops_msg>(ep);
    replace_messages<&fid_ep::tagged, fi_ops_tagged>(ep);
    replace_rma(ep);
    replace_atomics(ep);
}

void DeviceRegions::translate(void*& address, void*& descriptor)
{
    if (!runs_on_device())
        return;
    const Mirror::Place place = Mirror::place_of(address, Mirror::Use::operation);
    if (!place.address)
        return;
    const std::lock_guard lock{mutex_};
    Owned<fid_mr>& region = regions_[place.serial];
    if (!region)
        region = domain_.open_device_region(
            std::array{iovec{place.allocation.data(), place.allocation.size()}});
    address = place.address;
    descriptor = fi_mr_desc(region.get());
}

} // namespace weft::test
