// A copy in the host's memory of a collective's device buffer. A schedule reads its buffers in any
// order and reduces on the processor, so each byte crosses the bus once this way, and not once a
// round.
#pragma once

#include <memory>

#include "mem/generic_datatype.h"

namespace weft::device {

class HostMirror final : public GenericDatatype {
public:
    HostMirror(std::unique_ptr<GenericDatatype> original, std::size_t size, bool is_written)
        : original_(std::move(original)), is_written_(is_written),
          storage_(std::make_unique_for_overwrite<std::byte[]>(size)), bytes_(storage_.get(), size)
    {}

    std::byte* data() const { return bytes_.data(); }
    // Throws a Fault.
    void fill() const { original_->read(0, bytes_); }

    void read(std::size_t offset, MutableBytes to) const override
    {
        copy_bytes(to.data(), data() + offset, to.size());
    }
    void write(std::size_t offset, Bytes from) override
    {
        copy_bytes(data() + offset, from.data(), from.size());
    }
    // Only this changes the original.
    std::optional<Error> flush() override
    {
        if (is_written_)
            original_->write(0, bytes_);
        return original_->flush();
    }

private:
    std::unique_ptr<GenericDatatype> original_;
    bool is_written_;
    std::unique_ptr<std::byte[]> storage_;
    MutableBytes bytes_;
};

} // namespace weft::device
