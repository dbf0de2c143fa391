// What sends and receives have in common: MPI's arguments, and being persistent.
#pragma once

#include <span>

#include "buffer.h"
#include "error.h"
#include "request.h"

namespace weft::ompi {

// `Kind` has start(), which activates it unless it throws.
template <class Kind>
class MessageRequest : public Request {
public:
    Kind* next_free = nullptr;

protected:
    explicit MessageRequest(mca_pml_base_request_type_t type) : Request(OMPI_REQUEST_PML)
    {
        req_type = type;
        req_ompi.req_start = entry<start_all>;
    }

    static Held<Kind> take(const Data& data, int peer, int tag, MPI_Comm comm, bool is_persistent)
    {
        MessageRequest& request = Pool<Kind>::take();
        request.open(comm, is_persistent);
        request.data_ = data;
        request.req_peer = peer;
        request.req_tag = tag;
        if (is_persistent)
            OMPI_DATATYPE_RETAIN(data.type);
        return Held<Kind>{static_cast<Kind*>(&request)};
    }

    Data data_;
    Buffer buffer_;

private:
    static void start_all(std::size_t count, MPI_Request* handles)
    {
        for (MPI_Request handle : std::span{handles, count}) {
            auto& request = static_cast<MessageRequest&>(of(handle));
            // MPI_Startall ignores what this returns, so the request carries the error.
            if (const int error = entry<start_one>(request)) {
                request.activate();
                request.status().MPI_ERROR = error;
                request.complete();
            }
        }
    }

    static void start_one(MessageRequest& request) { static_cast<Kind&>(request).start(); }

    void recycle() final
    {
        if (req_ompi.req_persistent)
            OMPI_DATATYPE_RELEASE(data_.type);
        close();
        Pool<Kind>::give(static_cast<Kind&>(*this));
    }
};

} // namespace weft::ompi
