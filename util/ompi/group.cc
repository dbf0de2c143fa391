#include "group.h"

#include <array>

#include "communicator.h"
#include "error.h"
#include "failures.h"

namespace weft::ompi {

Group::Group(MPI_Comm comm, Form form)
{
    // The members may join their groups in any order.
    Context key = Communicator::of(comm).context() | (form == Form::immediate ? side_bit : 0);
    fi_av_set_attr attributes{};
    attributes.start_addr = attributes.end_addr = FI_ADDR_NOTAVAIL;
    attributes.comm_key = reinterpret_cast<std::uint8_t*>(&key);
    attributes.comm_key_size = sizeof key;

    fid_av_set* opened = nullptr;
    check_fabric(fi_av_set(endpoint->addresses.get(), &attributes, &opened, nullptr),
                 "open an address set");
    const Handle<fid_av_set> members{opened};
    for (int rank = 0; rank < ompi_comm_size(comm); ++rank) {
        const opal_process_name_t member = ompi_group_get_proc_name(comm->c_local_group, rank);
        check_fabric(fi_av_set_insert(opened, endpoint->peers.address_of(member)), "list a member");
    }

    fid_mc* membership = nullptr;
    check_fabric(
        fi_join_collective(endpoint->ep.get(), FI_ADDR_NOTAVAIL, opened, 0, &membership, this),
        "join a group");
    membership_.reset(membership);
}

// A group outlives its join, since the collective that waits for it holds the communicator.
void Group::read_join_events()
{
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    const ssize_t result = fi_eq_read(endpoint->events.get(), &event, &entry, sizeof entry, 0);
    if (result > 0 && event == FI_JOIN_COMPLETE)
        static_cast<Group*>(entry.context)->state_.store(0, std::memory_order_release);
    if (result != -FI_EAVAIL)
        return;

    std::array<char, 1024> text{};
    fi_eq_err_entry failure{};
    failure.err_data = text.data();
    failure.err_data_size = text.size();
    fi_weft_error details;
    if (endpoint->weft->eq_readerr(endpoint->events.get(), &failure, &details, 0) <= 0)
        return;
    report_failure(details, text.data());
    static_cast<Group*>(failure.context)->state_.store(-failure.err, std::memory_order_release);
}

Held<Collective> Collective::start(const CollectiveCall& call, Group& group, MPI_Comm comm)
{
    Held<Collective> made{&Pool<Collective>::take()};
    Collective& self = *made;
    self.open(comm);
    self.group_ = &group;

    const bool has_root = call.root != MPI_PROC_NULL;
    const bool is_in_place = call.from == MPI_IN_PLACE;
    const std::size_t blocks = call.kind == FI_REDUCE_SCATTER ? ompi_comm_size(comm) : 1;
    const Data source{call.source(), blocks * call.count, call.type};
    const Data result{call.to, has_root && call.root != ompi_comm_rank(comm) ? 0 : call.count,
                      call.type};
    self.source_.assign(is_in_place ? Data{} : source, Buffer::is_read | Buffer::may_be_on_device);
    self.result_.assign(is_in_place ? source : result, (is_in_place ? Buffer::is_read : 0U) |
                                                           Buffer::is_written |
                                                           Buffer::may_be_on_device);
    self.result_size_ = result.size();

    fi_weft_collective& arguments = self.arguments_;
    arguments.coll = call.kind;
    arguments.coll_addr = group.address();
    arguments.root_addr = has_root ? Communicator::of(comm).address_of(call.root) : 0;
    arguments.buf = (is_in_place ? self.result_ : self.source_).start();
    arguments.result = self.result_.start();
    arguments.count = call.count;
    arguments.datatype = call.datatype;
    arguments.op = call.op;
    arguments.context = self.context();

    self.activate();
    endpoint->start(self, reinterpret_cast<std::uintptr_t>(&group));
    return made;
}

ssize_t Collective::post()
{
    if (const int state = group_->state()) [[unlikely]]
        return state;
    const fi_weft_collective& call = arguments_;
    fid_ep* ep = endpoint->ep.get();
    // weft has short paths for these two.
    if (call.coll == FI_BARRIER)
        return fi_barrier(ep, call.coll_addr, call.context);
    if (call.coll == FI_ALLREDUCE)
        return fi_allreduce(ep, call.buf, call.count,
                            (call.buf == call.result ? result_ : source_).descriptor(), call.result,
                            result_.descriptor(), call.coll_addr, call.datatype, call.op, 0,
                            call.context);
    return endpoint->weft->collective(ep, &call, 0);
}

void Collective::finish(const Completion&, int error)
{
    source_.release();
    result_.release(error == 0 ? result_size_ : 0);
    if (error != 0) [[unlikely]]
        record_failure(error);
    complete();
}

void Collective::recycle()
{
    source_.release(); // They are still there if start() has thrown.
    result_.release();
    close();
    Pool<Collective>::give(*this);
}

} // namespace weft::ompi
