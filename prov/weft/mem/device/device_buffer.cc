#include "mem/device/device_buffer.h"

#include <algorithm>
#include <utility>

namespace weft::device {
namespace {

Placement placement_of(const iovec& memory)
{
    return {static_cast<std::byte*>(memory.iov_base), memory.iov_len};
}

// Pieces on the host and on any devices, one after the other.
class Chain final : public GenericDatatype {
public:
    explicit Chain(std::span<const Piece> pieces)
    {
        for (const auto& [memory, device] : pieces) {
            const Placement place = placement_of(memory);
            if (place.size > 0)
                parts_.push_back(
                    {{place.start, place.size},
                     device ? std::make_unique<DeviceBuffer>(device, place) : nullptr});
        }
    }

    void read(std::size_t offset, MutableBytes to) const override
    {
        const auto read_part = [](const Part& part, std::size_t at, MutableBytes bytes) {
            part.buffer ? part.buffer->read(at, bytes)
                        : copy_bytes(bytes.data(), &part.memory[at], bytes.size());
        };
        read_fault_.guard([&] { for_each_part(offset, to, read_part); });
    }

    // One part lands before the next begins, since the ranges of a write may overlap.
    void write(std::size_t offset, Bytes from) override
    {
        for_each_part(offset, from, [&](const Part& part, std::size_t at, Bytes bytes) {
            if (DeviceBuffer* earlier = std::exchange(written_, part.buffer.get());
                earlier && earlier != written_)
                earlier->flush();
            part.buffer ? part.buffer->write(at, bytes)
                        : copy_bytes(&part.memory[at], bytes.data(), bytes.size());
        });
    }

    bool is_on_device() const override { return true; }
    std::optional<Error> load() override { return first_failure(&DeviceBuffer::load); }
    std::optional<Error> flush() override { return first_failure(&DeviceBuffer::flush); }

private:
    struct Part {
        MutableBytes memory;
        std::unique_ptr<DeviceBuffer> buffer; // null on the host
    };

    template <class Byte>
    void for_each_part(std::size_t offset, std::span<Byte> bytes, auto visit) const
    {
        for (const Part& part : parts_) {
            const std::size_t skipped = std::min(offset, part.memory.size());
            const std::size_t size = std::min(bytes.size(), part.memory.size() - skipped);
            if (size > 0)
                visit(part, skipped, bytes.first(size));
            offset -= skipped;
            bytes = bytes.subspan(size);
        }
    }

    std::optional<Error> first_failure(std::optional<Error> (DeviceBuffer::*call)())
    {
        std::optional<Error> first;
        for (const Part& part : parts_) {
            if (auto failure = part.buffer ? (*part.buffer.*call)() : std::nullopt; !first)
                first = std::move(failure);
        }
        return first;
    }

    std::vector<Part> parts_;
    DeviceBuffer* written_ = nullptr;
    mutable ReadFault read_fault_;
};

} // namespace

void DeviceBuffer::use_pipeline(bool writes) const
{
    if (std::exchange(is_writing_, writes) != writes)
        release_pipeline();
    if (pipeline_)
        device_->check_alive(); // A reset has taken its stream and its pinned memory.
    else
        pipeline_ = device_->lease();
}

void DeviceBuffer::release_pipeline() const
{
    if (const Device::Lease pipeline = std::move(pipeline_)) {
        device_->check_alive();
        pipeline->finish(place_);
    }
}

void DeviceBuffer::read(std::size_t offset, MutableBytes to) const
{
    if (to.empty())
        return;
    if (loaded_)
        return copy_bytes(to.data(), &loaded_[offset], to.size());
    read_fault_.guard([&] {
        use_pipeline(false);
        if (!pipeline_)
            return device_->copy_now([&](Stream& stream) { place_.copy_out(stream, offset, to); });
        pipeline_->read(place_, offset, to);
        if (offset + to.size() == place_.size)
            release_pipeline();
    });
}

void DeviceBuffer::write(std::size_t offset, Bytes from)
try {
    if (from.empty() || failure_)
        return;
    loaded_.reset();
    use_pipeline(true);
    if (pipeline_)
        pipeline_->write(place_, offset, from);
    else
        device_->copy_now([&](Stream& stream) { place_.copy_in(stream, offset, from); });
} catch (const Fault& fault) {
    failure_ = fault; // The rest of the payload still has to leave the stream.
}

DeviceRun DeviceBuffer::device_run() const
{
    return place_.layout ? DeviceRun{} : DeviceRun{device_.get(), place_.start};
}

std::optional<Error> DeviceBuffer::load()
try {
    loaded_.reset();
    auto bytes = std::make_unique_for_overwrite<std::byte[]>(place_.size);
    read(0, {bytes.get(), place_.size});
    loaded_ = std::move(bytes);
    return std::nullopt;
} catch (const Fault& fault) {
    return fault;
}

std::optional<Error> DeviceBuffer::flush()
{
    settle();
    return failure_;
}

// It does not matter if reading ahead has failed.
void DeviceBuffer::settle() noexcept
try {
    release_pipeline();
} catch (const Fault& fault) {
    if (is_writing_ && !failure_)
        failure_ = fault;
} catch (const std::bad_alloc&) { // for the text of a fault
    if (is_writing_ && !failure_)
        failure_ = device_->unexplained_fault;
}

std::unique_ptr<GenericDatatype> buffer_of(std::span<const Piece> pieces)
{
    const auto has_bytes = [](const Piece& piece) { return piece.memory.iov_len > 0; };
    const auto first = std::ranges::find_if(
        pieces, [&](const Piece& piece) { return piece.device && has_bytes(piece); });
    if (first == pieces.end())
        return nullptr;
    if (std::ranges::count_if(pieces, has_bytes) == 1)
        return std::make_unique<DeviceBuffer>(first->device, placement_of(first->memory));
    return std::make_unique<Chain>(pieces);
}

std::unique_ptr<GenericDatatype> buffer_at(DeviceTable* devices, const void* start,
                                           std::size_t size,
                                           const std::shared_ptr<const Layout>& layout)
{
    std::shared_ptr<Device> device = devices && size > 0 ? devices->device_at(start) : nullptr;
    if (!device)
        return nullptr;
    return std::make_unique<DeviceBuffer>(
        std::move(device), Placement{static_cast<std::byte*>(const_cast<void*>(start)), size,
                                     layout && !layout->is_contiguous() ? layout : nullptr});
}

} // namespace weft::device
