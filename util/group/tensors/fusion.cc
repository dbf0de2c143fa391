#include "fusion.h"

#include "collectives.h"
#include "datatypes.h"

namespace weft::runtime {

namespace {

bool can_travel_together(const Description& one, const Description& other)
{
    if (one.collective != other.collective)
        return false;
    return one.collective == Collective::broadcast ? one.root == other.root
                                                   : one.type == other.type && one.op == other.op;
}

// Makes room for an allgather's result, and returns the bytes that come from each rank.
std::vector<std::size_t> prepare_result(const Entry& entry)
{
    Description part = entry.description;
    GatheredTensor& result = *entry.gathered;
    result = {part.type, part.shape, entry.rows};
    result.shape[0] = 0;
    std::vector<std::size_t> sizes;
    std::size_t total = 0;
    for (const std::int64_t rows : entry.rows) {
        part.shape[0] = rows;
        result.shape[0] += rows;
        total += sizes.emplace_back(part.bytes().value());
    }
    result.bytes.resize(total);
    return sizes;
}

} // namespace

Task Fusion::execute(const std::vector<Entry*>& ready)
{
    plan(ready);
    // Streams use this frame and the tensors, so all must end before an error gets out.
    std::vector<Task> streams;
    const std::size_t most_streams = streams_wanted();
    streams.reserve(most_streams);
    std::exception_ptr error;
    try {
        while (streams.size() < most_streams && next_batch_ < batches_.size())
            streams.push_back(run_stream(buffers_[streams.size()]));
    } catch (...) {
        error = comm_.handle_exception();
    }
    for (Task& stream : streams) {
        try {
            co_await stream;
        } catch (...) {
            error = error ? error : std::current_exception();
        }
    }
    if (error)
        std::rethrow_exception(error);
}

// Large collectives keep the link busy by themselves, and more of them would overflow a core's
// cache.
std::size_t Fusion::streams_wanted() const
{
    constexpr std::size_t large = std::size_t{256} * 1024;
    const auto is_large = [](const Batch& batch) { return batch.bytes > large; };
    return std::ranges::any_of(batches_, is_large) ? 2 : buffers_.size();
}

void Fusion::plan(const std::vector<Entry*>& ready)
{
    batches_.clear();
    next_batch_ = 0;
    std::vector<std::size_t> open; // at most one batch for each kind of tensor
    for (Entry* entry : ready) {
        const Description& tensor = entry->description;
        if (tensor.collective == Collective::allgather || tensor.device != cpu_device ||
            entry->bytes >= threshold_) {
            batches_.push_back({{entry}, entry->bytes});
            continue;
        }
        auto place = std::ranges::find_if(open, [&](std::size_t index) {
            return can_travel_together(batches_[index].entries.front()->description, tensor);
        });
        if (place == open.end() || batches_[*place].bytes > threshold_ - entry->bytes) {
            place = place == open.end() ? open.emplace(place) : place;
            *place = batches_.size();
            batches_.emplace_back();
        }
        batches_[*place].entries.push_back(entry);
        batches_[*place].bytes += entry->bytes;
    }
}

// Whichever stream is free takes the next batch, and starts it before another can run.
Task Fusion::run_stream(std::vector<std::byte>& room)
try {
    while (next_batch_ < batches_.size()) {
        const Batch& batch = batches_[next_batch_++];
        const Entry& first = *batch.entries.front();
        const Description& tensor = first.description;
        const bool is_packed = batch.entries.size() > 1;
        const bool is_broadcast = tensor.collective == Collective::broadcast;
        const bool is_root = is_broadcast && tensor.root == comm_.rank();

        if (is_packed && room.size() < batch.bytes)
            room.resize(batch.bytes);
        if (is_packed && (is_root || !is_broadcast)) {
            std::byte* next = room.data();
            for (const Entry* entry : batch.entries)
                next = std::copy_n(static_cast<const std::byte*>(entry->data), entry->bytes, next);
        }

        std::vector<std::size_t> counts;
        co_await comm_.collective(call_for(batch, is_packed ? room.data() : first.data, counts));

        ++transfers_;
        tensors_ += batch.entries.size();
        const std::byte* next = room.data();
        for (Entry* entry : batch.entries) {
            if (is_packed && !is_root) {
                std::copy_n(next, entry->bytes, static_cast<std::byte*>(entry->data));
                next += entry->bytes;
            }
            registry_.finish(*entry);
        }
    }
} catch (...) {
    // A batch that this rank has skipped would pair all later ones wrongly.
    next_batch_ = batches_.size();
    std::rethrow_exception(comm_.handle_exception());
}

fi_weft_collective Fusion::call_for(const Batch& batch, void* data,
                                    std::vector<std::size_t>& counts)
{
    const Entry& first = *batch.entries.front();
    const Description& tensor = first.description;
    fi_weft_collective call = call_on_bytes(FI_BROADCAST, batch.bytes, tensor.root);
    call.buf = call.result = data;
    if (tensor.collective == Collective::allreduce) {
        call.coll = FI_ALLREDUCE;
        call.count /= size_of(tensor.type);
        choose_reduction(call, tensor.type, tensor.op);
    } else if (tensor.collective == Collective::allgather) {
        call.coll = FI_ALLGATHER;
        counts = prepare_result(first);
        call.counts = counts.data();
        call.result = first.gathered->bytes.data();
    }
    return call;
}

} // namespace weft::runtime
